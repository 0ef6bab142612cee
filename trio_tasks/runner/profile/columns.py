"""Matching a file's headers to a profile's columns.

Headers are compared in *folded* form, without case, spaces or punctuation, so that ``E-Mail`` matches ``email``.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from ... import ConfigError
from ...files.headers import label_and_field, name_and_type, names_of
from ...files.rows import FileError, fold
from ..shell import shell_word
from .profile import Column, Profile

#: The column name in ``--map 'Notes=-'``, which means that the header is not sent.
NOWHERE = "-"


@attrs.frozen
class Destination:
    """The column that the cells under one of the file's headers go to."""

    name: str
    #: The column's settings. Here ``secret`` is also true for a column that only looks secret.
    column: Column
    #: The names that lead to the column's field in the request. With a ``[body]``, this is just the column's name.
    path: tuple[str, ...]
    #: True if the column is under the profile's ``[columns]``, and False if ``other_columns`` lets it through.
    is_declared: bool


#: The column that each of a row's headers goes to, in the row's order. It is None for a header that is ignored.
Destinations: TypeAlias = dict[str, Destination | None]


class HeaderMatcher:
    """Finds the column that each header of a file goes to."""

    def __init__(
        self,
        profile: Profile,
        declared: dict[str, Destination],
        other: Callable[[str], Destination | None],
        renames: Sequence[tuple[str, str]],
        *,
        reads_types: bool,
        may_share: Callable[[Destination], object],
    ) -> None:
        """Prepare to match headers, and raise `ConfigError` if one of the ``renames`` is not allowed.

        :param declared: The profile's columns, by every name and alias, without case or punctuation.
        :param other: Returns a column for a header that matches none of those, or None if the header is not sent.
        :param renames: The ``--map`` options, as pairs of a header and a column.
        :param reads_types: True if a header such as ``price:number`` gives its column a type.
        :param may_share: Returns a true value if ``--map`` may send several headers to one column.
        """
        self._profile = profile
        self._declared = declared
        self._other = other
        self._reads_types = reads_types
        self._may_share = may_share
        #: The column that ``--map`` gives each header, or None if it says not to send that header. The dict's keys are
        #: *folded* headers, without case or punctuation.
        self.renamed = {fold(header): self._mapped_destination(header, name) for header, name in renames}
        #: The headers that ``--map`` names and that have not been seen in the file yet, by their forms without case or
        #: punctuation.
        self.unused_renames = {fold(header): header for header, _ in renames}

    def _named(self, name: str) -> Destination | None:
        """Return the profile's column with this name or alias, or else treat the name as a header that it lacks.

        Such a header gets a column of its own, or None if the profile does not send other columns.
        """
        return self._declared.get(fold(name)) or self._other(name)

    def _mapped_destination(self, header: str, name: str) -> Destination | None:
        """Return the column that ``--map header=name`` sends the header to, or None if its cells are not to be sent."""
        if name == NOWHERE:
            return None
        target = self._named(name)
        if target is None:
            columns = ", ".join(self._profile.columns)
            raise ConfigError(f"--map: {name!r} is not one of the profile's columns, which are {columns}")
        if self._profile.secrecy.is_hidden(header) and not target.column.secret and not target.is_declared:
            raise ConfigError(f"--map would show the secret {header!r}; declare {name} in the profile's columns")
        return target

    def match(self, headers: tuple[str, ...]) -> Destinations:
        """Return the column that each header goes to, or raise `FileError` if two would go to the same field.

        A ``--map`` option takes priority, then a match of the header's whole text, and then a name inside the header,
        such as the one in ``User name [userPrincipalName]``.
        """
        targets = self.match_whole(headers)
        self._match_annotated(targets)
        if self._reads_types:
            self._match_typed(targets)
        mapped_paths = {target.path for target in self.renamed.values() if target}
        for header, target in targets.items():
            if name := self._rename_for(header):
                targets[header] = self.renamed[name]
                self.unused_renames.pop(name, None)
            elif target and target.path in mapped_paths:  # The user has chosen another header for this column.
                targets[header] = None
        self._check_for_clashes(targets)
        return targets

    def match_whole(self, headers: tuple[str, ...]) -> Destinations:
        """Return the column that each header goes to, going only by the header's whole text and ignoring ``--map``."""
        present = {fold(header) for header in headers}
        targets: Destinations = {}
        for header in headers:
            folded = fold(header)
            target = self._declared.get(folded)
            # If a file has both "email" and its alias "mail", only "email" goes to that column, and "mail" counts as an
            # undeclared header. We do not do this to a secret column's alias, whose cells might then be shown unmasked.
            if target and not target.column.secret and fold(target.name) in present - {folded}:
                target = None
            targets[header] = target or self._other(header)
        return targets

    def _match_annotated(self, targets: Destinations) -> None:
        """Match the headers of a vendor's import template, such as ``User name [userPrincipalName] Required``.

        Such a header gets a declared column only if no header has matched that column by its whole text.
        """
        taken = {target.path for target in targets.values() if target}
        unmatched_labels: dict[str, str] = {}
        is_template = False
        for header, target in targets.items():
            label, field = label_and_field(header)
            if label is None or (target and target.is_declared):
                continue
            declared = self._declared_for(label, field)
            if declared and declared.path not in taken:
                targets[header] = declared
                is_template = True
            elif target and not target.column.secret:
                unmatched_labels[header] = label
        # ``is_template`` means that some header matched in this way, so the file seems to be a vendor's template. Only
        # then do we drop the brackets from the other headers. Elsewhere they may belong to the name: "weight [kg]".
        if is_template:
            self._match_labels(targets, unmatched_labels, taken)

    def _declared_for(self, label: str, field: str | None) -> Destination | None:
        """Return the declared column for a header of the form ``label [field]``, preferring a match of the field."""
        by_field = self._declared.get(fold(field)) if field else None
        # We never match a boolean column by the field, since the cells answer the label, which may ask the opposite.
        # Under "Block sign in [accountEnabled]", a "yes" means that the account is not enabled.
        if by_field and by_field.column.type != "boolean":
            return by_field
        return self._declared.get(fold(label))

    def _match_labels(self, targets: Destinations, labels: dict[str, str], taken: set[tuple[str, ...]]) -> None:
        """Send each undeclared ``Label [field]`` header under its label alone, unless that would clash with another.

        ``labels`` gives the label of each such header, and ``taken`` holds the field paths that are already in use.
        """
        counts = Counter(map(fold, labels.values()))
        for header, label in labels.items():
            folded = fold(label)
            if counts[folded] > 1 or folded in self._declared:
                continue
            target = self._other(label)
            if target and target.path not in taken:
                targets[header] = target

    def _match_typed(self, targets: Destinations) -> None:
        """Match a header such as ``price:number`` to the column ``price``, with that type unless it has its own."""
        for header, target in targets.items():
            if target and not target.is_declared and (typed := name_and_type(header)):
                name, type_name = typed
                named = self._named(name)
                if named and named.column.type == "text" and type_name != "string":
                    column = attrs.evolve(
                        named.column,
                        type="number" if type_name == "number" else "boolean",
                        decimal=named.column.decimal or ".",
                    )
                    named = attrs.evolve(named, column=column)
                targets[header] = named

    def _rename_for(self, header: str) -> str | None:
        """Return the key in ``renamed`` of the ``--map`` option that refers to this header, or None if none does."""
        return next((name for name in names_of(header) if name in self.renamed), None)

    def is_mapped(self, header: str) -> bool:
        """Return True if a ``--map`` option refers to this header."""
        return self._rename_for(header) is not None

    def _check_for_clashes(self, targets: Destinations) -> None:
        """Raise `FileError` if two headers go to one field, or an undeclared one would overwrite a profile's field."""
        first_headers: dict[tuple[str, ...], str] = {}
        nested_objects = {target.path[:1] for target in self._declared.values() if len(target.path) > 1}
        for header, target in targets.items():
            if target is None:
                continue
            may_share = self._may_share(target) and self.is_mapped(header)
            first = first_headers.setdefault(target.path, header)
            if first != header and not may_share:
                raise FileError(
                    f"the columns {first!r} and {header!r} both mean {target.name}; "
                    f"choose one with --map {shell_word(f'HEADER={target.name}', is_an_example=True)}"
                )
            if not target.is_declared and (target.path in nested_objects or target.name in self._profile.constants):
                raise FileError(f"the column {header!r} would replace the profile's own {target.name}; rename it")
