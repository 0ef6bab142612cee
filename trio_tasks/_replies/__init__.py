"""Interpreting the content of replies, with no I/O.

`words` knows the vocabulary in which services report a job's state. `suspicions` has the heuristics that notice an
incomplete or failed result. `matching` finds the entry for each item in a finished chunk's results.
"""
