"""The package's immutable values (operations, tickets, replies, outcomes, errors), with their checks and conversions.

Nothing here uses the network or Trio, so the layers that only make decisions, and must do no I/O, can import it.
"""
