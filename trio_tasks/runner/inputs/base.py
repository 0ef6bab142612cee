"""The interface that a run needs from its input, and helpers for naming result files.

To add an input, subclass `Input` in a new file in this folder, and choose it in ``cli``.
"""

from __future__ import annotations

import abc
import contextlib
import hashlib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import quote

from ..._model.plain_data import storable
from ..failures import FailureKind
from ..item import RowItem
from ..profile.load import SuppliedColumns
from ..profile.profile import Profile

if TYPE_CHECKING:
    from ..run import Run

#: Matches what must not be in a file name: control and bidirectional characters, what Windows forbids, a space at
#: either end, and ``%``, which is our escape character.
_UNSAFE = re.compile(r"""[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069/\\:*?"<>|%]|\s$|^\s""")
#: Matches a dot at either end of a name, and the first letter of a Windows device name such as CON or nul.txt.
#: `quote` leaves dots and letters alone, so these are escaped separately.
_UNSAFE_AT_AN_END = re.compile(r"^\.|\.$|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$)).", re.IGNORECASE)
#: The most bytes in a name that `file_name` returns. File systems allow 255, so this leaves room for a suffix.
_LONGEST_NAME = 200


class Input(abc.ABC):
    """A source of rows. A row has some values and perhaps a key, and a profile turns it into a request."""

    #: What the summary calls one row of this input, such as "file".
    noun: ClassVar[str]
    #: The columns that this input supplies by itself, or None if the columns come from a file's headers.
    given: ClassVar[SuppliedColumns | None] = None
    #: True if running the same command again starts a new job once the last one has ended, as with an export. A new job
    #: is then no sign that the user wants the old result redone, so its result must not replace a result file that the
    #: user has edited.
    repeats_by_itself: ClassVar[bool] = False
    #: The command-line option that saves this input's results, for use in advice.
    save_option: ClassVar[str] = "--save DIR"
    #: Advice for some kinds of failure, which replaces the default in `FailureKind.advice`.
    advice: ClassVar[Mapping[FailureKind, Sequence[str]]] = {}
    #: The input files and folders that the command line names.
    paths: Sequence[Path] = ()
    #: True if the rows come from a table, such as CSV or a workbook, and not from JSON.
    is_table = False
    #: The ``--map`` options, as pairs of a header in the file and a column of the profile.
    renames: Sequence[tuple[str, str]] = ()
    #: The input's own headers. They are known only after `read`, and only if the run keeps the rows' cells.
    headers: Collection[str] = ()

    @abc.abstractmethod
    def label(self, host: str) -> str:
        """Return the description of the run that the journal stores, such as "import staff.csv into example.org"."""

    @abc.abstractmethod
    def read(self, run: Run) -> None:
        """Add all the input's rows to the run's table."""

    @abc.abstractmethod
    def name_of_result(self, item: RowItem) -> str:
        """Return the path of a row's result, relative to the folder of results and without a suffix."""

    def owner_of_result(self, item: RowItem) -> str:
        """Return the name by which the journal records whose result a saved file is. By default it is the row's key.

        In a ``--save`` folder, a new result may replace an earlier one that was recorded under the same name.
        """
        return item.identity or ""

    def heading(self, rows: str) -> str:
        """Return the first line of the summary, or an empty string. ``rows`` is a count such as "3 rows"."""
        return ""

    def name_of_row(self, number: int, key: str | None) -> str:
        """Return what the summary calls the row with this number and key."""
        return key or ""

    def folder(self, journal: Path | None) -> Path:
        """Return the folder that the paths of files to send are relative to. The default journal lies there too.

        ``journal`` is the path that ``--journal`` names, if any.
        """
        return journal.parent if journal else Path()

    def key_of(self, profile: Profile) -> str | None:
        """Return the name of the key column, which the journal stores, or None if the rows have no key."""
        return profile.key

    def opened(self) -> AbstractContextManager[object]:
        """Return a context manager inside which the input can be read, more than once if necessary."""
        return contextlib.nullcontext()


def file_name(text: str) -> str:
    """Turn any text into a safe file name. The name is never a path, and different texts get different names.

    Unsafe characters are percent-encoded. A name that is too long is cut short, and ends with a digest instead.
    """
    name = _UNSAFE.sub(lambda match: quote(match[0], safe=""), text)
    name = _UNSAFE_AT_AN_END.sub(lambda match: f"%{ord(match[0]):X}", name)
    encoded = name.encode(errors="replace")
    if len(encoded) <= _LONGEST_NAME:
        return name
    start = encoded[: _LONGEST_NAME - 17].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(encoded).hexdigest()[:16]}"


def folded(name: str) -> str:
    """Return a file name as it compares on a file system that ignores letter case and Unicode normalisation."""
    return unicodedata.normalize("NFC", storable(name)).casefold()
