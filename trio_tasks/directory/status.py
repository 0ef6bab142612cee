"""Guessing from a sheet's headers and cells whether a person is meant to be active.

The word lists come from the exports of directories and HR systems, and can never be complete. So they err on one side:
where a status may be meant, an unknown word never counts as "active". The import stops and asks instead.

Most functions here are cached, because they run for each cell, and headers and status words repeat in every row.
"""

from __future__ import annotations

import contextlib
import datetime
import enum
import functools
import re
from collections import Counter

from ..files.headers import label_and_field
from ..files.rows import fold
from ..runner.profile import values

_ACTIVE_WORDS = (
    "active|activated|enabled?|employed|current(?=employee)|(?:allow|allowed|can)(?=sign|log)"
    "|aktiv|actif|activ[oa]|at?tiv[oa]|actief"
)
#: Words for "not active" that describe people, unlike "disabled", which may describe a feature ("MFA: disabled").
_LEAVER_WORDS = (
    "inactive|suspend(?:ed)?|suspension|deactivated?|deprovisioned|terminated|offboarded|leaver|resigned|retired"
    "|dismissed|deceased|(?:former|ex)[ -]?employee|inaktiv|inactif|inactiv[oa]|inat?tiv[oa]|inactief|ausgeschieden"
)
_INACTIVE_WORDS = (
    f"{_LEAVER_WORDS}|disabled?|blocked|locked(?:out)?|lockout|banned|archived|frozen|deleted"
    "|(?:block|lock)(?=.)|(?<=.)b?lock"
)
#: Words that can surround a status word without changing its meaning, as "is" and "user" do in ``isUserActive``.
_NEUTRAL_WORDS = (
    "(?:is|has|been|still|currently|user|account|acct|member|employee|profile|access|credential|(?:from)?(?:signin|login)"
    "|logon|status|state|flag|yesno|yn|truefalse)*"
)
#: Matches the name of an account's state, in lower case and without separators, as "accountenabled" or "notlocked".
_STATE_NAME = re.compile(
    f"{_NEUTRAL_WORDS}(?P<not>not|non|un)?(?:{_ACTIVE_WORDS}|(?P<off>{_INACTIVE_WORDS})){_NEUTRAL_WORDS}"
)
#: Matches a header for the time of a deactivation, in lower case and without separators, such as "suspendedat".
_DEACTIVATION_DATE_NAME = re.compile(f"(?:date)?{_NEUTRAL_WORDS}(?:{_INACTIVE_WORDS})(?:at|on|date|since|time)?")
#: Matches a cell which says that the person has left. More words may follow, as in "Terminated for Cause".
_LEAVER_CELL = re.compile(rf"(?:{_LEAVER_WORDS})\b|(?:left|former|separated|baja)$", re.IGNORECASE)
#: Matches a cell that describes a current employee, in lower case and without separators, such as "fulltime".
_EMPLOYED_CELL = re.compile(
    "(?:active|current|working|(?:full|part)time|[fp]t|permanent|fixedterm|temporary|regular|contract(?:or)?|intern"
    "|probation)+"
)
#: The ways in which exports write a leaving date that is not set.
_NO_VALUE = ("-", "n/a", "never", "none", "null", "0000-00-00")

# `_topic_of` searches for the next three patterns in a header's words, in lower case and joined by single spaces.
_LEAVING_HEADER = re.compile(
    rf"terminat|resign|austritt|退職|离职|\b(?:{_LEAVER_WORDS}|term ?(?:e?d|date)|leav(?:ing|e date)|left|exit"
    r"|retirement date|separat(?:ed|ion)|depart(?:ed|ure)?|last (?:working )?day"
    r"|départ|sortie|baja|uit dienst)\b"
)
_STATUS_HEADER = re.compile(
    r"status|\b(?:statut|situa\w+|(?:employ\w+|account|user|worker|lifecycle) state|flags|account ?control|on leave"
    r"|end|until|expir\w+|bloqu\w+)\b|sperr|статус|状态|狀態|状態|ステータス"
)
_HARMLESS_HEADER = re.compile(
    r"start|hire|join|commenc|first day|(?:employment|service|entry) date|annivers|senior|probation|review|promot"
    r"|birth|eintritt|geburt|naissance|embauche|nacimiento|ingreso|creat|modif|updat|chang|last ?(?:log|sign|seen)"
    r"|passw|exempt|marital|civil|veteran|disabilit|citizen|visa|licen"
    r"|\b(?:dob|from|since|flsa|tax|pay|mfa|2fa|sync|training|check)\b"
)
_MAY_BE_A_DATE = re.compile(r"\d{8}$|\w+\W{1,2}\w+\W{1,2}\d\d")
_TIME = re.compile(r"[T ]\d\d?:\d\d.*")
_SHORT_YEAR = re.compile(r"^(\d\d?[./ -]\w+[./ -])(\d\d)$")
#: The bit of Active Directory's ``userAccountControl`` that is set for a disabled account.
_DISABLED_IN_ACTIVE_DIRECTORY = 2
#: The most characters of a header or a cell that we examine, so that long text cannot make the patterns slow.
_MAX_LENGTH = 80


@functools.lru_cache(maxsize=1024)
def sense_of_words(text: str) -> bool | None:
    """Return True for text such as "Is Enabled", False for text such as "Suspended", and None for anything else."""
    if len(text) >= _MAX_LENGTH:
        return None
    match = _STATE_NAME.fullmatch(fold(text))
    if not match:
        return None
    return bool(match["off"]) == bool(match["not"])  # Two negatives, as in "not locked", mean "active".


@functools.lru_cache(maxsize=1024)
def sense_of_header(header: str) -> bool | None:
    """Return True if a yes under this header means "active", False if it means "not active", or None if unknown.

    A date under a header such as ``suspended_at`` counts as a yes. If a header has both a label and a field name, as
    ``Block sign in [accountEnabled]`` does, the label decides.
    """
    for name in filter(None, [*label_and_field(header), header.removesuffix(":boolean")]):
        sense = sense_of_words(name)
        if sense is not None:
            return sense
        if _DEACTIVATION_DATE_NAME.fullmatch(fold(name)[:_MAX_LENGTH]):
            return False
    return None


class _HeaderTopic(enum.Enum):
    """What a header seems to be about."""

    #: Leaving or deactivation, such as "Termination Date".
    LEAVING = enum.auto()
    #: Something that is known not to end a person's access, such as a start date or a marital status.
    HARMLESS = enum.auto()
    #: Something that may end a person's access, such as "Status" or "Contract End".
    STATUS = enum.auto()
    UNKNOWN = enum.auto()


@functools.lru_cache(maxsize=1024)
def _topic_of(header: str) -> _HeaderTopic:
    """Classify a header by its words, which may be joined as in ``termDate`` or ``term_date``."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", header).lower()
    if sense_of_header(header) is False or _LEAVING_HEADER.search(words):
        return _HeaderTopic.LEAVING
    if _HARMLESS_HEADER.search(words):
        return _HeaderTopic.HARMLESS
    return _HeaderTopic.STATUS if _STATUS_HEADER.search(words) else _HeaderTopic.UNKNOWN


def yes_or_no(cell: object) -> bool | None:
    """Return the cell as a boolean, or None if it is not one."""
    try:
        return values.boolean(cell)
    except ValueError:
        return None


@functools.lru_cache(maxsize=4096)
def _is_past_date(text: str) -> bool | None:
    """Return True if the text is a date before today, False if it is another date, and None if we cannot tell.

    The result is None for text that is not a date, and for a date such as "12/03/2024" if it is past in only one of
    its two readings. 1970-01-01 and dates before 1901 are not past: databases write them for a date that is not set.
    """
    if not _MAY_BE_A_DATE.match(text):
        return None
    text = _TIME.sub("", text[:_MAX_LENGTH])
    text = _SHORT_YEAR.sub(r"\g<1>20\2", text)
    answers = set()
    for order in "dmy", "mdy":
        with contextlib.suppress(ValueError):
            day = values.date(text, order)
            answers.add("1901" < day < datetime.date.today().isoformat() and day != "1970-01-01")
    return answers.pop() if len(answers) == 1 else None


@functools.lru_cache(maxsize=1024)
def text_means_active(text: str, yes_means: bool | None) -> bool | None:
    """Return whether a cell's text means that the person is active, or None if we cannot tell.

    A status word such as "Resigned" has its own meaning. A yes means ``yes_means``, and a no means the opposite.
    """
    sense = sense_of_words(text)
    if sense is not None:
        return sense
    if _LEAVER_CELL.match(text):
        return False
    if _EMPLOYED_CELL.fullmatch(fold(text[:_MAX_LENGTH])):
        return True
    is_yes = yes_or_no(text)
    if is_yes is None or yes_means is None:
        return None
    return is_yes == yes_means


def cell_means_active(header: str, cell: object, yes_means: bool | None) -> bool | None:
    """Return whether a cell under ``header`` means that the person is active, or None if we cannot tell.

    Besides the words that `text_means_active` knows, this reads Active Directory's ``userAccountControl`` and past
    dates, such as a termination date. ``yes_means`` is True if a yes under the header means "active".
    """
    text = str(cell)
    if fold(header) == "useraccountcontrol" and re.fullmatch("[0-9]{1,10}", text):
        return not int(text) & _DISABLED_IN_ACTIVE_DIRECTORY
    if not yes_means and _topic_of(header) is not _HeaderTopic.HARMLESS and _is_past_date(text):
        return False
    return text_means_active(text, yes_means)


def is_effectively_empty(header: str, cell: object) -> bool:
    """Return True if a cell says nothing about status: "n/a" for a leaving date, or any date that is not past."""
    text = str(cell)
    if _topic_of(header) is _HeaderTopic.LEAVING and text.lower() in _NO_VALUE:
        return True
    return _is_past_date(text) is False


class _CellSignal(enum.Enum):
    """What a cell suggests about its person's status."""

    #: The cell is the very word "Active", which suggests that its column holds statuses.
    ACTIVE = enum.auto()
    NOT_ACTIVE = enum.auto()
    PAST_DATE = enum.auto()
    UNKNOWN = enum.auto()
    #: The cell is as good as empty, or is a word such as "Full-time".
    HARMLESS = enum.auto()


@functools.lru_cache(maxsize=4096)
def _signal_of(header: str, text: str) -> _CellSignal:
    """Return what a cell suggests about whether its person is active. It is from a column that the import ignores."""
    if is_effectively_empty(header, text):
        return _CellSignal.HARMLESS
    sense = sense_of_header(header)
    if sense is None and _is_past_date(text):
        # Eight digits, such as 20190412, may be an id that only happens to read as a date.
        return _CellSignal.UNKNOWN if text.isdecimal() else _CellSignal.PAST_DATE
    is_active = cell_means_active(header, text, sense)
    if is_active:
        return _CellSignal.ACTIVE if fold(text) == "active" else _CellSignal.HARMLESS
    if sense is not None:
        return _CellSignal.NOT_ACTIVE
    # "Resigned" is about a person under any header. "Disabled" or "left" counts only under a header such as "Status".
    is_leaver_word = re.match(_LEAVER_WORDS, text, re.IGNORECASE)
    is_about_person = is_leaver_word or re.fullmatch(f"{_NEUTRAL_WORDS}|.*state.*|estado", fold(header))
    return _CellSignal.NOT_ACTIVE if is_active is False and is_about_person else _CellSignal.UNKNOWN


class IgnoredStatusDetector:
    """Looks for a column that seems to mark people as not active, though the import would ignore it.

    For example, if a sheet has a "Termination Date" that is not mapped, its leavers would get active accounts.
    """

    def __init__(self) -> None:
        #: How many cells under each header gave each signal, which is a hint such as "not active" or "a past date".
        self._counts = Counter[tuple[str, _CellSignal]]()
        #: For each header and signal, the number of the first row that has the signal and would be active.
        self._first_rows: dict[tuple[str, _CellSignal], int] = {}
        self._row_count = 0

    def add_row(self, number: int, cells: dict[str, object], *, would_be_active: bool) -> None:
        """Tally one row. ``cells`` has, by header, the row's non-empty cells that the import would ignore."""
        self._row_count += 1
        for header, cell in cells.items():
            key = header, _signal_of(header, str(cell)[:_MAX_LENGTH])
            self._counts[key] += 1
            if would_be_active:
                self._first_rows.setdefault(key, number)

    def first_suspect(self, *, is_about_people: bool) -> tuple[str, int] | None:
        """Return the header and the row number of the first cell that may mean "not active", or None.

        Unless the rows are known to be people, only a cell that plainly means "not active" counts.
        """
        for (header, signal), number in self._first_rows.items():
            if signal is _CellSignal.NOT_ACTIVE or (is_about_people and self._is_suspicious(header, signal)):
                return header, number
        return None

    def _is_suspicious(self, header: str, signal: _CellSignal) -> bool:
        """Return True if an unclear cell, such as a past date or an unknown word, may mean "not active".

        ``signal`` says which kind of cell it is. We judge by its header, and by the other cells of its column.
        """
        topic = _topic_of(header)
        if topic in (_HeaderTopic.LEAVING, _HeaderTopic.STATUS) or self._counts[header, _CellSignal.ACTIVE]:
            return signal in (_CellSignal.PAST_DATE, _CellSignal.UNKNOWN)
        # A past date that only some people have may be a leaving date, whereas one that everybody has is not.
        is_in_some_rows = self._counts[header, signal] < self._row_count
        return signal is _CellSignal.PAST_DATE and topic is _HeaderTopic.UNKNOWN and is_in_some_rows
