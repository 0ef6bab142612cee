"""What a service allows: its rate, its quota, its outages, whose fault an error is, and each job's deadline.

Only `governor` and `deadline` use a clock, and make tasks wait. The other modules decide, with no I/O.
"""
