"""The package's immutable values (operations, tickets, replies, outcomes, errors), with their checks and conversions.

Nothing here uses the network or Trio, so every other layer can import it.
"""
