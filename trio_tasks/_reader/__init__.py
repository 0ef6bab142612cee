"""Streaming readers for text, CSV and JSON, shared by job results and by input files.

The readers hold one record (a row, a line or an array element) in memory at a time, and limit its size and depth. The
messages of their errors are sentence fragments: the caller knows which record was being read and what advice to give,
so the caller completes the sentence.
"""

#: The most characters that one record may have, including any blank space before it.
LONGEST_RECORD = 16_000_000
#: The most levels of nesting that JSON may have. Masking and conversion are recursive, and this limit keeps them well
#: short of exhausting the stack.
DEEPEST = 100
TOO_LONG = f"is longer than the limit of {LONGEST_RECORD:,} characters"
TOO_DEEP = f"is nested deeper than the limit of {DEEPEST} levels"


class PastLimit(Exception):
    """A record is too long or too deeply nested. The message is `TOO_LONG` or `TOO_DEEP`."""


class Malformed(Exception):
    """A record is not valid CSV or JSON. The message never quotes the record, which may contain a secret."""


class DamagedGzip(Exception):
    """A gzip file is corrupt or truncated."""


class NotText(Exception):
    """A file has bytes that are invalid in its encoding. The arguments are the line number and the encoding's name."""


def is_too_deep(data: object) -> bool:
    """Return True if the JSON data is nested deeper than `DEEPEST` levels.

    The data is walked one level at a time, since recursion could overflow the stack on the data that we must reject.
    """
    level = [data]
    for _ in range(DEEPEST):
        children: list[object] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        if not children:
            return False
        level = children
    return True
