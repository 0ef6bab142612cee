"""Where a profile puts each of a person's cells in a request, and therefore where a user record has that cell."""

from __future__ import annotations

import functools
from typing import Any

from .. import Lookup, Mask
from .._model import templates
from ..files.rows import fold
from ..runner.profile.expressions import evaluated
from .field_paths import FieldPath, Rank, no_preference, paths_in
from .mapping import PeopleMapper
from .profile import DirectoryProfile
from .profile_tables import Update

#: The names, in lower case and without punctuation, of the columns besides the key that tell one person from another. A
#: profile can name others with ``identifies``.
_DEFAULT_IDENTIFIERS = "externalid", "employeenumber", "employeeid"
#: Supplies the default settings for a profile that has no ``[request.lookup]``. This request is never sent.
_DEFAULT_LOOKUP = Lookup("/")
#: Supplies the default settings for a profile that has no ``[update]``. This request is never sent.
_DEFAULT_UPDATE = Update(path="/", body={})


class PersonLayout:
    """What follows from a profile and the headers of one file, worked out once for comparing rows with user records."""

    def __init__(self, profile: DirectoryProfile, mapper: PeopleMapper, mask: Mask) -> None:
        self.profile = profile
        self.mapper = mapper
        #: Hides the secrets that must not go into a digest.
        self.mask = mask
        #: The name of the key column, or "" if the profile has no key.
        self.key = profile.key or ""
        #: By name, the columns that say whether an account is active.
        self.active_flags = mapper.active_flags
        #: The file's headers that are read into those columns, reduced to their letters and digits in lower case.
        self.active_flag_headers = sorted(
            fold(header)
            for header, destination in mapper.headers.items()
            if destination and destination.name in self.active_flags
        )
        self.columns_in_file = mapper.columns_found
        self.lookup = profile.request_table.lookup or _DEFAULT_LOOKUP
        self.update = profile.update or _DEFAULT_UPDATE
        #: Every string in the update's body template.
        self.update_strings = {text for _, text in templates.strings(self.update.body)}

        identifiers = self.update.identifies
        if identifiers is None:
            identifiers = tuple(name for name in profile.columns if fold(name) in _DEFAULT_IDENTIFIERS)
        #: The columns besides the key that tell one person from another, such as an employee number.
        self.identifiers = [name for name in identifiers if name != self.key]

        paths = paths_in(profile.body or profile.constants)
        self._paths = [path for path in paths if path.steps[0] not in self.lookup.ignore]
        #: Returns the path to a column's own field, or None. It is cached because it is called for each cell.
        self.path_of = functools.cache(self._find_path)

    def _find_path(self, column: str) -> FieldPath | None:
        """Return the field that holds exactly this column's cell, or None if there is none that can be compared."""
        if self.profile.body is not None:
            return next((path for path in self._paths if path.is_one_cell and path.columns == [column]), None)
        steps = tuple(self.profile.field_of(column).split(".")) if column in self.profile.columns else (column,)
        if steps[0] in self.lookup.ignore:
            return None
        return FieldPath(steps, f"{{{column}}}")

    def field_name(self, column: str) -> str:
        """Return the dotted name of the column's own field, or the column's name if it has no field of its own."""
        path = self.path_of(column)
        return path.name if path else column

    def composite_fields(self, column: str) -> list[FieldPath]:
        """Return the fields that combine this column with other text, as a display name does with a given name."""
        return [path for path in self._paths if not path.is_one_cell and column in path.columns]

    def read_cell(self, user_record: object, column: str, rank: Rank = no_preference) -> Any:
        """Return the value that a user record's JSON has for a column, or None if it has none."""
        if user_record is not None and column in self.update.read:
            return evaluated(self.update.read[column], user_record)
        path = self.path_of(column)
        value = path.read(user_record, rank) if path else None
        return None if value == "" else value

    def is_used_in_lookup(self, column: str) -> bool:
        """Return True if a request that finds a person contains this column's value."""
        names = templates.names([[search.path, search.body] for search in self.profile.searches])
        return column in names or self.field_name(column) in names

    def link_column(self, part: str) -> str | None:
        """Return the column for the journal's name of a group or manager, such as "groups" for "groups: sales".

        Return None for any other name, such as that of an ordinary cell.
        """
        column = part.partition(":")[0]
        return column if column in self.profile.links else None
