"""Where a profile puts each cell of a person, and so where a record has it."""

from __future__ import annotations

import functools

from .. import Lookup, Mask
from .._model import templates
from ..files.rows import fold
from .changes import Update
from .mapping import PeopleMapper
from .places import Place, places_in
from .profile import DirectoryProfile

_NUMBERS = "externalid", "employeenumber", "employeeid"
#: These have the default settings, for a profile that lacks the table. They are never sent.
_NO_LOOKUP = Lookup("/")
_NO_UPDATE = Update(path="/", body={})


class PersonLayout:
    """A profile and the columns of one file, compiled for comparing rows with records."""

    def __init__(self, profile: DirectoryProfile, mapper: PeopleMapper, mask: Mask) -> None:
        """``mask`` hides what must not go into a digest."""
        self.profile = profile
        self.mapper = mapper
        self.mask = mask
        self.key = profile.key or ""
        self.switches = mapper.switches
        mapped = mapper.headers.items()
        #: The headers that go to those, folded.
        self.switch_headers = sorted(fold(header) for header, one in mapped if one and one.name in self.switches)
        self.in_file = mapper.columns_found
        self.lookup = profile.asked.lookup or _NO_LOOKUP
        self.update = profile.update or _NO_UPDATE
        self.update_body = templates.JsonTemplate(self.update.body)
        self.update_texts = {text for _, text in templates.strings(self.update.body)}
        numbers = self.update.identifies
        if numbers is None:
            numbers = tuple(name for name in profile.columns if fold(name) in _NUMBERS)
        #: The columns beside the key that tell one person from another, such as an employee number.
        self.numbers = [name for name in numbers if name != self.key]
        places = places_in(profile.body or profile.constants)
        self._places = [one for one in places if one.steps[0] not in self.lookup.ignore]
        self.place_of = functools.cache(self._own_place)

    def _own_place(self, column: str) -> Place | None:
        """Return the field that is this cell alone."""
        if self.profile.body is not None:
            return next((one for one in self._places if one.is_one_cell and one.columns == [column]), None)
        steps = tuple(self.profile.field_of(column).split(".")) if column in self.profile.columns else (column,)
        return None if steps[0] in self.lookup.ignore else Place(steps, f"{{{column}}}")

    def field_of(self, column: str) -> str:
        place = self.place_of(column)
        return place.name if place else column

    def joint_places(self, column: str) -> list[Place]:
        """Return the fields of which this cell is a part, as a name is of a display name."""
        return [one for one in self._places if not one.is_one_cell and column in one.columns]

    def is_searched_by(self, column: str) -> bool:
        names = templates.names([[search.path, search.body] for search in self.profile.searches])
        return column in names or self.field_of(column) in names

    def link_column(self, part: str) -> str | None:
        """Return the column of one of the journal's parts, if that part is a link."""
        column = part.partition(":")[0]
        return column if column in self.profile.links else None
