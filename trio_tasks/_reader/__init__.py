"""The one reader of text, CSV and JSON: for a job's ``records``, and for the importer. It holds one record at a time.

An error says what is wrong as the rest of a sentence. The caller knows which record that is, and what to advise.
"""

from typing import Any

LONGEST_RECORD = 16_000_000  # Characters, with any blank space before it.
DEEPEST = 100  # Levels of nesting, well short of what would exhaust the stack in masking or conversion.
TOO_LONG = f"is longer than the limit of {LONGEST_RECORD:,} characters"
TOO_DEEP = f"is nested deeper than the limit of {DEEPEST} levels"


class PastLimit(Exception):
    """A record is `TOO_LONG` or `TOO_DEEP`."""


class Malformed(Exception):
    """A record breaks its format's rules. The message says which, and quotes nothing, since that may be secret."""


class DamagedGzip(Exception):
    """The compression is damaged or cut short."""


class NotText(Exception):
    """Its arguments are the number of the line, and the encoding that it is not in."""


def is_too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(DEEPEST):
        containers = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)]
        if not (level := [value for values in containers for value in values]):
            return False
    return True
