"""The profile column that says whether an account is active.

Such a column has a *sense*: a yes under "Active" means the opposite of a yes under "Suspended". When the file's header
and the profile's column have opposite senses, each cell must be inverted on its way into the request.
"""

from __future__ import annotations

import attrs

from ..runner.profile.profile import Column
from .status import cell_means_active, is_effectively_empty, sense_of_words, text_means_active, yes_or_no


@attrs.frozen
class ActiveFlag:
    """A column of the profile that says whether an account is active."""

    column: Column
    #: True if a yes in this column means "active", and False if it means "not active". It is None if the column takes
    #: only status words, such as "Active" and "Suspended".
    yes_means: bool | None

    @classmethod
    def detect(cls, name: str, field: str, column: Column) -> ActiveFlag | None:
        """Return the flag for the column called ``name``, or None if that column is about something else.

        ``field`` is the name of the request field that the column is sent in.
        """
        if column.type not in ("text", "boolean", "integer"):
            return None
        yes_means = sense_of_words(name)
        field_sense = sense_of_words(field)
        sent_for_yes = [value for word, value in column.values.items() if yes_or_no(word) and isinstance(value, bool)]
        if field_sense is not None and (sent_for_yes or not column.values):
            # The service sees only the field, so its name ("suspended", say) decides what true means, whatever the
            # column is called. If the profile sends false for a yes, with ``values = {yes = false}``, a yes means the
            # opposite.
            yes_means = field_sense == all(sent_for_yes)
        if yes_means is None:
            has_words_for_both = {True, False} <= set(map(sense_of_words, column.values))
            if not has_words_for_both:
                return None
        return cls(column, yes_means)

    def read_cell(self, cell: object) -> bool | None:
        """Return whether a cell means "active", or None if we cannot tell. A yes or no is read by ``yes_means``."""
        return text_means_active(str(cell), self.yes_means)

    def read_value(self, value: object) -> bool | None:
        """Return whether a value, as a request or a user record has it, means "active", or None if we cannot tell."""
        words: list[object] = [word for word, sent in self.column.values.items() if sent == value]
        for word in words or [value]:
            is_active = self.read_cell(word)
            if is_active is not None:
                return is_active
        return None

    def translate(self, header: str, cell: object, yes_means: bool | None) -> object:
        """Translate a non-empty cell under the file's ``header`` into a cell that this column accepts.

        ``yes_means`` is True if a yes under ``header`` means "active". For example, "yes" under "Suspended" becomes
        "false" for the column ``active``. Raise ValueError if the cell has no translation.
        """
        if yes_means is not True and is_effectively_empty(header, cell):
            return ""
        words = self.column.values
        accepts_cell = str(cell).casefold() in map(str.casefold, words) if words else self.column.type == "text"

        is_active = cell_means_active(header, cell, yes_means)
        if is_active is None:
            if yes_means not in (None, self.yes_means):
                raise ValueError("is not yes or no, or a word such as Active or Suspended")
            if accepts_cell or not words:
                return cell  # The service may have status words that we do not know.
        elif accepts_cell and self.read_cell(cell) == is_active:
            return cell
        else:
            plain_words = ("1", "0") if self.column.type == "integer" else ("true", "false")
            for word in words or plain_words:
                if self.read_cell(word) == is_active:
                    return word
        raise ValueError(f"is not one of {', '.join(words)}")
