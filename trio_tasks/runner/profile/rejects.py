"""The markers in a ``--rejects`` file, which the user corrects and then imports again.

Some faults do not survive being written to that file: a duplicate key is unique there, and an unreadable cell has no
value to write. The markers keep such a row from being accepted as valid until the user has actually changed it.
"""

from __future__ import annotations

from typing import Any

from ..._model.plain_data import sha256_of
from ...files.rows import Row

#: The header of the extra column that says why each row was rejected. That column is never sent.
REASON = "Why it was rejected"
#: Written in place of a cell that could not be read. An empty cell would silently get the column's default.
UNREADABLE = "(could not be read)"


def with_checksum(reason: str, cells: dict[str, Any]) -> str:
    """Append a checksum of a rejected row's cells to the reason that is written beside them in the rejects file.

    When that file is imported, the checksum shows whether the user has edited the row.
    """
    return f"{reason} {_checksum(cells)}"


def without_reason(row: Row) -> Row:
    """Remove the "Why it was rejected" cell from a row of a ``--rejects`` file that is being imported again.

    The row is marked invalid if the checksum at the end of that cell shows that the user has not changed it, or if
    another cell still says that it could not be read.
    """
    cells = dict(row.cells)
    reason = str(cells.pop(REASON))
    checksum = _checksum(cells)
    problem = row.problem
    if reason.endswith(checksum):
        reason = reason.removesuffix(checksum).strip()
        problem = f"it is still as it was rejected ({reason}); correct it, or empty the reason"
    for header, cell in cells.items():
        if cell == UNREADABLE:
            problem = f"{header} could not be read, and has not been typed again"
    return Row(row.number, cells, problem)


def _checksum(cells: dict[str, Any]) -> str:
    texts = [str(cell).strip() for cell in cells.values()]
    return f"[{sha256_of(ascii(texts))[:6]}]"
