"""Sending the queued writes, and checking that each reply agrees with what was sent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import Body, Draft, FinishedJob, InvalidItem, Operation, Outcome, Start
from .._model import templates
from .._model.errors import FailedLate
from ..runner.loop import Loop
from ..runner.run import Run
from .baseline import make_baseline
from .failures import RowError
from .finder import Finder
from .layout import PersonLayout
from .linker import ids_in
from .people import PeopleTable
from .profile_tables import Change
from .records import UserRecord
from .rows import PersonRow
from .update_body import UpdateBody
from .writes import JOURNAL_ONLY, Write

#: The seconds for which we retry a request that adds or removes a user's group or manager. A service may reject it
#: until a new user has been replicated. It gives the same error for ever if the user has been deleted, so we need a
#: limit.
_LINK_DEADLINE = 180.0
#: The name and a dummy request for the writes that only update the journal. `Client.amend` needs a request, but never
#: sends this one, because such writes have nothing in ``sends``.
_JOURNAL_ONLY_REQUEST = JOURNAL_ONLY, Change(path="/")


class WriteSender:
    """Sends a run's queued changes to existing users, as one batch for each of the profile's requests."""

    def __init__(self, run: Run, layout: PersonLayout, finder: Finder, people: PeopleTable) -> None:
        self._run = run
        self._layout = layout
        self._finder = finder
        self._people = people

    async def send(self, loop: Loop, on_outcome: Callable[[Outcome[Write, Any]], None]) -> None:
        """Send the queued writes, as far as ``--limit`` allows, and call ``on_outcome`` with the outcome of each.

        The value of a successful outcome lists the columns for which the service stored another value than we sent.
        """
        run = self._run
        assert run.journal
        assert run.key
        if loop.limit is not None:
            loop.limit = self._people.apply_limit(loop.limit)
        # The writes that only update the journal go first, so that it knows what is still to be sent if we are killed.
        # They get a second turn at the end, because a reply can give us a warning to store, for example that the
        # service has reformatted a value.
        for name, change in _JOURNAL_ONLY_REQUEST, *self._layout.profile.requests.items(), _JOURNAL_ONLY_REQUEST:
            total = self._people.count_writes(name)
            if total and not loop.has_stopped:
                batch = run.client.amend(
                    self._operation_for(name, change),
                    self._people.writes(name),
                    of=run.operation,
                    journal=run.journal,
                    key=run.key,
                    max_in_flight=run.profile.limits.max_in_flight,
                    # The run has checked already that the journal was written by the same caller, judging by the
                    # headers and credentials that create users. This request may use other headers, which a second
                    # check would mistake for a different caller.
                    callers="any",
                )
                await loop.drive("Linking" if "link" in name else "Updating", total, batch, on_outcome)

    def _operation_for(self, name: str, change: Change) -> Operation[Any, Any]:
        """Return the operation for the profile's request that is called ``name``, such as "update" or "link groups"."""
        options: dict[str, Any] = {"retrieve": self._check_reply}
        if "link" in name:
            options["give_up_after"] = _LINK_DEADLINE
        if name == "update" and self._layout.profile.update_echoes_record:
            options["prepare"] = self._refresh_body
        return self._layout.profile.secrecy.declared_in(change.operation(**options))

    def _row_of(self, write: Write) -> PersonRow:
        return PersonRow(self._layout, self._run.table.at(write.row_index))

    async def _check_reply(self, job: FinishedJob) -> list[str]:
        """Return the columns for which the reply to a write shows another value, such as a reformatted phone number.

        Raise `FailedLate` if the reply shows that the account's active state, group or manager did not change as asked,
        so that the journal does not record the write as done. A reply that is not this user's record is not checked.
        """
        write: Write = job.item
        if not isinstance(job.status, dict):
            return []
        row = self._row_of(write)
        reply = UserRecord.in_reply(row, job.status, write.sends)
        if str(reply.id) != str(write.id) and not reply.has_the_key:
            return []
        if write.link:
            verb, _, column = write.request.partition(" ")
            link = self._layout.profile.links[column]
            linked_ids = [] if link.current_path else ids_in(link.current, reply.data)
            is_linked = str(write.columns["target"]) in linked_ids
            should_be_linked = verb == "link"
            if linked_ids and is_linked != should_be_linked:
                raise FailedLate("the service answered with the links as they were")
        columns = dict.fromkeys([*write.sends, *row.disabling])
        differing = [name for name in columns if name in row.digests and reply.contradicts(name)]
        for name in differing:
            if name in self._layout.active_flags:
                state = "active" if name in row.disabling else "not active"
                raise FailedLate(f"the service answered that the account is still {state}")
        return differing

    async def _refresh_body(self, draft: Draft) -> Start:
        """Return the body of an update, rebuilt from a fresh user record if it sends back values from that record.

        The planned body may be minutes old, and sending it would undo whatever has changed at the service since then.
        """
        write: Write = draft.items[0]
        body = write.body
        if write.echoes_record:
            row = self._row_of(write)
            person = self._people.get(row.item)
            baseline = make_baseline(row, person.known)
            # If the login was changed at the service, the planner found the user by another cell, such as the employee
            # number. The row's own key would find nobody, so we search for the key in the user record that the planner
            # found.
            planned = UserRecord(row, person.record, {})
            their_key = None if planned.has_the_key else planned.cell(self._layout.key)
            data = await self._look_up_now(draft, row.with_key(their_key) if their_key else row, write.id)
            record = UserRecord(row, data, baseline.digests)
            if data is None or record.id != write.id:
                raise InvalidItem("the lookup no longer finds the user; run the same command again")
            body = UpdateBody(baseline, record, write.sends, write.id).json
        return Start(body=Body(json=body))

    async def _look_up_now(self, draft: Draft, row: PersonRow, user_id: object) -> object:
        """Return the JSON of the row's user, or None, by searching at once, as part of the job that updates them."""
        steps = self._finder.look_up(row, user_id)
        answer = None
        try:
            while request := steps.send(answer):
                body = None if request.body is None else Body(json=request.body)
                url = templates.fill_url(request.search.path, request.columns.get)
                reply = await draft.request(request.search.method, url, body)
                answer = reply.json()
        except StopIteration as end:
            return end.value
        except RowError as error:
            raise InvalidItem(error.message) from None
        return None
