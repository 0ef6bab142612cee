"""The requests that change an existing user. The journal stores each of them as an amendment of the user's row."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import attrs

from .. import Amendment
from .._model.items import ItemWithColumns
from .baseline import Baseline, Digests
from .equality import is_same
from .failures import UNLINKED, RowError
from .records import Difference, UserRecord
from .rows import EMPTY
from .update_body import UpdateBody

#: The `Write.request` of a write that only updates the journal, and sends nothing to the service.
JOURNAL_ONLY = "note"


@attrs.frozen(kw_only=True)
class Write(Amendment, ItemWithColumns):
    """One change to a user, in the form in which `Client.amend` takes it.

    That method sends the request, and records it in the journal under the key of the user's row.
    """

    #: The index of the user's row among the run's rows.
    row_index: int
    #: The write's own number in the run's table of writes. It is set when the write is read from that table.
    number: int = 0
    #: Which of the profile's requests to send: a key of `DirectoryProfile.requests`, or `JOURNAL_ONLY`.
    request: str = JOURNAL_ONLY
    #: The values for the placeholders in the request's path.
    columns: dict[str, Any] = attrs.field(factory=dict, repr=False)
    body: Any = attrs.field(default=None, repr=False)
    #: Whether the body has values from the user record. Such a body is rebuilt from a fresh record before it is sent.
    echoes_record: bool = False
    #: The group or manager that this write adds or removes, as an error message names it ("groups 'Sales'"). It is ""
    #: for any other write.
    link: str = ""

    def _to_json_(self) -> Any:
        return self.body


class LinkTarget(NamedTuple):
    """The group or user at the service that a name in a column such as ``groups`` or ``manager`` refers to."""

    id: str | int
    #: The values for placeholders such as ``{target.displayName}`` in the request that gives a user this group or
    #: manager.
    values: dict[str, Any] = {}  # noqa: RUF012
    #: The ids of the users who are known to be members.
    members: frozenset[str] = frozenset()
    #: Whether the target was fetched without its members, so that a user who is not in ``members`` may still be one.
    hides_members: bool = False


class LinkChange(NamedTuple):
    """A link between a user and a group, a manager or the like, which is to be made or removed."""

    #: The link's name in the journal, such as "groups: sales".
    part: str
    #: The digest that the journal stores once the change is made. It is `EMPTY` if the link is to be removed.
    digest: str
    difference: Difference
    #: What to link to, or why that cannot be found. It is None for a person in the file who is yet to be created.
    target: LinkTarget | RowError | None


class WriteBuilder:
    """Collects the writes (requests, and updates of the journal) that bring one user up to date with their row."""

    def __init__(self, baseline: Baseline, record: UserRecord) -> None:
        self.baseline = baseline
        self._record = record
        self._row = baseline.row
        self._update = baseline.row.layout.update
        self._user_id = baseline.id if record.id is None else record.id
        self.writes: list[Write] = []
        #: What the writes change, for the plan and the report.
        self.differences: list[Difference] = []

    def _add(self, **fields: Any) -> None:
        """Append a write for this user. ``fields`` are further arguments for `Write`."""
        item = self._row.item
        adopts = not self.baseline.is_ours
        self.writes.append(
            Write(key=item.identity or "", row_index=item.place, id=self._user_id, adopts=adopts, **fields)
        )

    def add_cells(self, changes: dict[str, list[Difference]]) -> None:
        """Add the requests that send these columns' cells.

        For a cell that cannot be sent we add a `Write` with a ``problem``. That makes no request, but the journal
        records that the cell has yet to be sent, and why.
        """
        row = self._row
        values = row.layout.mapper.without_secrets(row.item.columns) | {"id": self._user_id}
        problems = {name: problem for name in changes if (problem := self._why_not_sendable(name))}
        remaining = [name for name in changes if name not in problems]
        for number, action in enumerate(self._update.actions):
            name = action.column
            if name in remaining and is_same(action.value, values[name]):
                body = action.body_template.fill(values)
                self._add(request=f"action {number}", sends={name: row.digests[name]}, columns=values, body=body)
                remaining.remove(name)
        side_effects = self._add_update(remaining, values, problems) if remaining else []
        for name, problem in problems.items():
            self._add(request="update", sends={name: row.digests[name]}, problem=problem)

        differences = [difference for name in changes if name not in problems for difference in changes[name]]
        for difference in differences + side_effects:
            if difference not in self.differences:
                self.differences.append(difference._replace(old=row.layout.mask.data(difference.old)))

    def _add_update(self, columns: list[str], values: dict[str, Any], problems: dict[str, str]) -> list[Difference]:
        """Add the ``[update]`` request for these columns, and return its side effects, such as a new display name.

        ``values`` fill the request's path. A column that the request cannot send is added to ``problems``.
        """
        body = UpdateBody(self.baseline, self._record, columns, self._user_id)
        sends = {}
        for name in columns:
            if body.carries(name):
                sends[name] = self._row.digests[name]
            else:
                problems[name] = f"the profile's update cannot send {name}; undo that edit, and make it at the service"
        if not sends:
            return []
        self._add(request="update", sends=sends, columns=values, body=body.json, echoes_record=body.echoes_record)
        return body.side_effects()

    def _why_not_sendable(self, name: str) -> str | None:
        """Return an error message if this column's cell cannot be sent safely, and otherwise None."""
        update = self._update
        if self._user_id is None and any("id" in change.placeholders for change in (update, *update.actions)):
            return "the row has changed, but its user's id is unknown; check the expression under id in the profile"
        # The profile may send a column's first value with an "add" operation (``{phone:new}``). If an earlier run's
        # "add" of another value got no answer, and we have no user record to check, the user could end up with both.
        stored = self.baseline.stored
        is_added_blindly = self._record.data is None and f"{name}:new" in update.placeholders
        is_other_value_in_doubt = stored.in_doubt.get(name) not in (None, EMPTY, self._row.digests[name])
        if is_added_blindly and is_other_value_in_doubt and name not in stored.digests:
            return f"another {name} may have been added; put that back, run again, then edit it"
        return None

    def add_link(self, change: LinkChange) -> None:
        """Add the request that gives a user a group or manager, or takes one away.

        If that is impossible, add a `Write` with a ``problem``, which sends nothing and fails the row.
        """
        column, _, old, new = change.difference
        request = f"unlink {column}" if change.digest == EMPTY else f"link {column}"
        sends = {change.part: change.digest}
        self.differences.append(change.difference)
        if isinstance(change.target, RowError):
            self._add(request=request, sends=sends, problem=f"{UNLINKED}: {change.target.message}")
        elif self._user_id is None:
            self._add(request=request, sends=sends, problem=f"{UNLINKED}: the service gave no id to link it by")
        else:
            # The target is None if it is a user, such as a manager, who is yet to be created. Only a dry run gets here
            # with such a target, and it sends nothing, so an empty id will do.
            target = change.target or LinkTarget("")
            name = new or old
            values = target.values | {"id": self._user_id, "target": target.id, "name": name}
            body = self._row.layout.profile.requests[request].body_template.fill(values)
            self._add(request=request, sends=sends, columns=values, body=body, link=f"{column} {name!r}")

    def add_journal_update(self, digests: Digests, *, later: Sequence[str] = (), earlier: Collection[str] = ()) -> None:
        """Have the journal store ``digests``, and which cells and links are unsent, before any of the writes is sent.

        The journal calls each cell, and each link to a group or manager, a part. Call this last. ``later`` names the
        parts that a later step will send. ``earlier`` names the parts that this run has sent already, whose digests in
        the journal are newer than ours and must not be overwritten.
        """
        baseline = self.baseline
        due = [part for write in self.writes for part in write.sends]
        due += later
        changes = baseline.journal_changes(digests, due)
        settles = {part: digest for part, digest in changes.items() if part not in earlier}
        if len(self.writes) == 1:
            # A single request can carry the journal update itself, which saves a separate write to the journal.
            self.writes = [attrs.evolve(self.writes[0], settles=settles, owes=later)]
        elif settles or not (baseline.is_ours and baseline.stored.owed.keys() >= set(due)):
            self._add(settles=settles, owes=due)
