"""Building the body of an update request, so that it changes the edited cells and nothing else."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..runner.profile.expressions import evaluated
from .baseline import Baseline
from .equality import is_same, merged
from .field_paths import FieldPath
from .records import Difference, UserRecord


class UpdateBody:
    """The profile's update template, filled in for those ``columns`` of a row that are to be sent.

    A string of the template is kept only if it names one of those columns, or names nothing but the key and the id. If
    a kept string names another column too, as ``"{given_name} {family_name}"`` may, we use the service's value for that
    column where it has one, so that a change made at the service is not undone.
    """

    def __init__(self, baseline: Baseline, record: UserRecord, columns: Collection[str], user_id: object) -> None:
        row = baseline.row
        layout = row.layout
        self._row = row
        self._record = record
        #: The names under which the journal has a digest for this row. They include every column that had a value when
        #: the row last agreed with the service.
        self._previously_filled = {name for name, digest in baseline.stored.digests.items() if digest}
        row_values = {name: row.item.columns[name] for name in row.digests if not row.holds_a_secret(name)}
        new_values = self._values_to_send(row_values, columns)
        #: The values that identify the user, which any string of the template may use.
        self._identity = {name: row.item.columns.get(name) for name in (layout.key, "row_id")} | {"id": user_id}
        #: The value for each placeholder.
        self._values = row_values | record.cells | new_values | self._identity
        #: The changes to columns whose default is computed from other cells (``default_from``), and which must follow
        #: when those cells change.
        self._derived = self._derived_changes()
        self._values |= {name: difference.new for name, difference in self._derived.items()}
        self._changed_columns = {*new_values, *self._derived}
        #: By name, the fields that combine a changed cell with other text, such as a display name.
        self._composites = {path.name: path for name in new_values for path in layout.composite_fields(name)}
        #: For each such combined field that someone may have set by hand at the service, the columns that it is made
        #: from. A template string with exactly these columns is not sent.
        self._protected = [path.columns for path in self._composites.values() if self._must_not_overwrite(path)]
        #: The placeholders of the strings that are kept. `_keep_string` adds to this while the template is filled.
        self._used_placeholders: set[str] = set()
        body = layout.update.body_template.fill(self._values | self._variants(new_values), self._keep_string)
        #: The JSON to send.
        self.json = merged(record.data, body) if layout.update.onto_record else body

    def carries(self, column: str) -> bool:
        """Return True if the body sends this column's new value. The template may have no field for the column."""
        is_used = any(name.partition(":")[0] == column for name in self._used_placeholders)
        return column in self._changed_columns and is_used

    @property
    def echoes_record(self) -> bool:
        """Whether the body sends back values from the user record, which must therefore be up to date."""
        return self._row.layout.update.onto_record or any(name.endswith(":list") for name in self._used_placeholders)

    def side_effects(self) -> list[Difference]:
        """Return the changes to fields that follow from the changed cells, such as a new display name."""
        effects = [difference for name, difference in self._derived.items() if self.carries(name)]
        if self._record.data is None:
            return effects
        for path in self._composites.values():
            is_sent = path.template in self._row.layout.update_strings and self._keep_string(path.columns)
            if is_sent and (difference := self._record.composite_difference(path, self._values)):
                effects.append(difference)
        return effects

    def _values_to_send(self, row_values: dict[str, Any], columns: Collection[str]) -> dict[str, Any]:
        """Return the new value of each column that is sent. A JSON object is merged over the one at the service."""
        if self._row.layout.update.onto_record:
            if self._record.data is None:
                return {}  # Without the user record to send back, the request would clear the other fields.
            # The whole user record is sent back, and it may have been read before we disabled the account. Its "active"
            # would enable the account again, so we also send the cells that say "not active".
            columns = [*columns, *self._row.disabling]
        return {name: merged(self._record.cells.get(name), row_values[name]) for name in columns if name in row_values}

    def _must_not_overwrite(self, path: FieldPath) -> bool:
        """Return True if a field made from cells, such as a display name, may have been set by hand at the service."""
        if self._record.data is None:
            # If a lookup has failed to find the user, we cannot see the field, so we leave it alone. A profile that
            # has no lookup could never see it, and always overwrites it.
            return bool(self._row.layout.profile.searches)
        return self._record.would_lose_words(path, self._values)

    def _derived_changes(self) -> dict[str, Difference]:
        """Return the change to each column that the row leaves empty and that ``default_from`` derives from others.

        Such a value is updated only if the service still has what the old cells give. Any other value was chosen by
        someone at the service.
        """
        layout = self._row.layout
        theirs = self._record.cells
        changes = {}
        for name in theirs.keys() & self._row.item.defaulted:
            expression = layout.profile.columns[name].default_from
            old = evaluated(expression, theirs)
            new = evaluated(expression, self._values)
            if new and old and is_same(old, theirs[name]) and not is_same(new, old):
                changes[name] = Difference(name, layout.field_name(name), theirs[name], new)
        return changes

    def _variants(self, new_values: dict[str, Any]) -> dict[str, Any]:
        """Return the values for placeholders such as ``{phone:new}``, ``{phone:edited}`` and ``{phone:list}``.

        ``:new`` has the cell's value if the service has no value yet, and ``:edited`` has it otherwise. ``:list`` is
        the user's whole list, such as of phone numbers, with the new value put in.
        """
        record = self._record
        filled_at_service = self._previously_filled if record.data is None else record.cells
        variants = {}
        for name, value in new_values.items():
            # Some services need one PATCH operation to replace an existing value, and another to add a missing one.
            variant = "edited" if name in filled_at_service else "new"
            variants[f"{name}:{variant}"] = value
            path = self._row.layout.path_of(name)
            if path is None or record.data is None:
                continue
            if whole_list := path.list_with(value, record.data, record.rank(name)):
                variants[f"{name}:list"] = whole_list
        return variants

    def _keep_string(self, placeholders: list[str]) -> bool:
        """Return whether the template's string with these placeholders is sent. If it is, note them as used."""
        columns = [name.partition(":")[0] for name in placeholders]
        is_needed = self._identity.keys() >= set(columns) or not self._changed_columns.isdisjoint(columns)
        # These columns have or had a value that we cannot send, such as a secret. A field that combines one of them
        # with a changed cell would lose that value.
        unavailable = {*self._row.item.columns, *self._previously_filled} - self._values.keys()
        if is_needed and unavailable.isdisjoint(columns) and columns not in self._protected:
            self._used_placeholders.update(placeholders)
            return True
        return False
