"""The state in which an item begins a run. `Client.map` and `Client.preview` both ask here, so they cannot differ.

There are two steps. `Admission.identify` works out an item's request and its key. `Admission.recall` reads the record
under that key. Between the two, a call that writes waits until it holds the key.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from ..._journal.claims import copy_to_replay
from ..._journal.history import History
from ..._journal.identity import RULE, fingerprint, identity_by_content, is_current, is_surely_another_key, key_of
from ..._journal.legacy.items import EarlierItems, Found
from ..._journal.records import Record, fields_of, from_record
from ..._journal.tally import Tally
from ..._journal.targets import another_key
from ..._lifecycle import events
from ..._lifecycle.decisions import resume
from ..._lifecycle.states import FailedState, State, SucceededState, Unsent, has_job
from ..._lifecycle.table import advance
from ..._model import idempotency
from ..._model.errors import ConfigError, InvalidItem, ProtocolError
from ..._model.items import ColumnKey
from ..._model.masking import restored, texts_in
from ..._secrets.deciding import BESIDE_EACH_ITEM, SECRETS_NOT_COMPARED, WITH_NO_KEY, require_declared
from ..endpoint import Endpoint
from ..item import Item
from ..ledger import Clock
from ..own_keys import own_key_of
from .content import Contents
from .journal_options import JournalOptions


@attrs.frozen
class Admitted:
    """Where an item stands as its run begins."""

    state: State
    #: What the journal holds under the item's key.
    stored: State | None = None
    #: Whether the journal is to be told the state, as for an amendment that needs no request.
    is_news: bool = False


NEW = Admitted(Unsent())


def invalid(problem: InvalidItem) -> Admitted:
    """Return where an item stands that fails without being sent."""
    return Admitted(FailedState(None, problem))


class Admission:
    """Encodes each item of a call, decides what is secret in it, and finds its record."""

    def __init__(
        self,
        endpoint: Endpoint,
        journal_options: JournalOptions,
        history: History | None,
        *,
        is_lone: bool = False,
        is_preview: bool = False,
    ) -> None:
        """A call ``is_lone`` if it is for one item. One that ``is_preview`` notes which items repeat a key."""
        self.rules = journal_options.rules(endpoint)
        self.clock = Clock()
        self.history = history
        self._endpoint = endpoint
        self._journal_options = journal_options
        self._is_lone = is_lone
        self._tally = Tally(history.path if history else "")
        self._contents = Contents(endpoint) if history else None
        # A preview needs a row's digest only to compare it with a record, or to find that a file cannot be read.
        has_nothing_to_compare = is_preview and history and history.oldest_rule is None
        if has_nothing_to_compare and isinstance(journal_options.key, ColumnKey) and not endpoint.operation.body:
            self._contents = None
        # A function can change what it returns without any change to its code, so items are looked for by content too.
        self._checks_the_key = callable(journal_options.key) and history is not None and history.oldest_rule is not None
        self._counts_keys = is_preview or self._checks_the_key or journal_options.resend_unknown
        self._earlier = None
        if history and (history.oldest_rule or RULE) < RULE:
            credentials = endpoint.sender.credentials.values()
            self._earlier = EarlierItems(history, self._tally.meet, endpoint.operation, endpoint.secrets, credentials)

    def close(self) -> None:
        self._tally.close()

    async def identify(self, item: Item) -> Admitted | None:
        """Prepare the item's request, and set its ``key``. If it has no record to go by, return where it stands.

        An item that cannot be encoded is still looked for. It may have been valid when it was sent, and its job must
        then be followed all the same.
        """
        try:
            self._encode(item)
            if self._contents:
                await self._digest(item, self._contents)
        except InvalidItem as error:
            _make_invalid(item, error)
        if self.history:
            self._find_key(item)
        if item.idempotency_key and item.request and not self._is_lone:
            self._require_own_idempotency_key(item)
        if item.key is not None:
            return None
        return invalid(item.problem) if item.problem else NEW

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Find out what has been done under the item's key. One that ``has_waited`` has joined another item."""
        return self._resumed(item, await self._find_record(item), has_waited=has_waited)

    async def _find_record(self, item: Item) -> str:
        """Set the item's ``record``, and return the key that it has there."""
        assert self.history
        assert item.key is not None
        item.record = self.history.recall(item.key)
        if self._journal_options.known_by is not None or self._journal_options.takes_any_key:
            await self._recognise_by_key(item, item.key, self.history)
        else:
            await self._recognise_by_content(item)
        return item.key

    def _encode(self, item: Item) -> None:
        """Make the item's request and decide what is secret in it, or raise `InvalidItem`."""
        endpoint = self._endpoint
        item.fields = endpoint.fields_of(item.given)
        with _blaming_the_item():
            try:
                item.request = endpoint.request_for(item.given, item.fields)
            finally:  # The secrets of an invalid item must be hidden too.
                body = item.request.upload if item.request else None
                item.secrets = endpoint.secrets.of_item(item.given, item.fields, body)
            if endpoint.takes_key:
                item.idempotency_key = own_key_of(endpoint, item, self._journal_options.idempotency_key)
                item.secrets.put_in_the_open(idempotency.bare(item.idempotency_key or ""))

    async def _digest(self, item: Item, contents: Contents) -> None:
        with _blaming_the_item():
            item.content = await contents.of(item)
        if self._journal_options.parts:
            item.parts = fields_of(self._journal_options.parts(item.given))

    def _find_key(self, item: Item) -> None:
        """Set the item's ``key``, unless it is too invalid to have one."""
        key, secrets = self._journal_options.known_by, item.secrets
        if key is None:
            if item.content:
                require_declared(secrets.guesses.values(), WITH_NO_KEY)
                require_declared(secrets.guesses_beside.values(), BESIDE_EACH_ITEM)
                item.key = identity_by_content(item.content, self._tally.meet(item.content, item.index)[1])
            return
        try:
            identity = key_of(key, item.given, item.fields)
        except Exception as error:
            if not (item.problem or isinstance(error, InvalidItem)):  # A function need not cope with an invalid item.
                raise
            _make_invalid(item, item.problem or InvalidItem(str(error)))
            return
        secrets.put_in_the_open(identity)
        require_declared(secrets.guesses_beside.values(), BESIDE_EACH_ITEM)
        item.key = identity
        if self._counts_keys:
            first, count = self._tally.meet(identity, item.index)
            item.repeats = first if count > 1 else None

    def _require_own_idempotency_key(self, item: Item) -> None:
        """A service may answer a second item under the same key with the result of the first, and do nothing."""
        assert item.request
        has_a_key = item.key is not None and self._journal_options.known_by is not None
        mark = hash(item.key if has_a_key else repr([item.request.url, item.fields]))
        if self._tally.meet(f"\0{item.idempotency_key}", mark)[0] != mark:
            item.problem = InvalidItem("another item of this call has the same idempotency key")
            item.request = None  # It keeps its content, by which a journal may know that it was done before.

    async def _recognise_by_key(self, item: Item, identity: str, history: History) -> None:
        record = item.record
        if record and record.content:
            if self._earlier and not is_current(record.content):
                _take(item, self._earlier.by_key(record, identity, item.content, await self._earlier_contents(item)))
        elif self._checks_the_key and item.content:
            contents = [item.content, *await self._earlier_contents(item)]
            twin = history.unmet_identity_with(contents, self._tally.has_met)
            if twin is not None and is_surely_another_key(
                self._journal_options.key, item.fields, twin, is_lone=self._is_lone
            ):
                raise another_key(history.path, f"another key (it has one of these as {twin!r})")

    async def _recognise_by_content(self, item: Item) -> None:
        assert item.content
        if item.record and item.record.content not in ("", item.content):
            item.record = None
        found = self._earlier and self._earlier.by_content(item.content, await self._earlier_contents(item), item.index)
        if found and not (item.record and item.record.content):
            _take(item, found)
            item.key = item.key if found.is_outdated else found.identity

    async def _earlier_contents(self, item: Item) -> list[str]:
        if not (self._earlier and item.request):
            return []
        return await self._earlier.contents_of(item.given, item.fields, item.request.upload)

    def _resumed(self, item: Item, identity: str, *, has_waited: bool = False) -> Admitted:
        """The caller's leave to send again is for what the caller could have seen, and not for this call's own work."""
        item.identity = identity
        record, secrets, now = item.record, item.secrets, self.clock.now()
        rules = attrs.evolve(self.rules, retry_failed=False) if has_waited else self.rules
        may_be_this_calls = self.rules.resend_unknown and (has_waited or item.repeats is not None)
        stored = None
        if record:
            stored = from_record(record, now, is_inherited=not may_be_this_calls)
            item.counted_as = record.counted_as
        if item.claim and (handover := item.claim.handover):
            stored = copy_to_replay(handover.state)
            secrets.others += handover.secrets.own + handover.secrets.others
            secrets.is_incomplete = handover.secrets.is_incomplete
        if record and _lacks_secrets(item, identity, record):
            secrets.is_incomplete = True
            secrets.public = tuple(text for text in texts_in(item.fields) if text not in secrets.own)
        state = resume(stored, item.content, rules, now) if stored else Unsent()
        if isinstance(state, SucceededState):
            state = self._with_result(item, state)
        elif isinstance(state, Unsent) and item.problem:
            state = FailedState(None, item.problem)
        return Admitted(state, stored)

    def _with_result(self, item: Item, state: SucceededState) -> State:
        if state.is_masked:
            state = attrs.evolve(state, data=restored(state.data, item.fields))
        try:
            value = self._endpoint.convert(state.data)
            if state.is_masked and not self.rules.masked_results and self._endpoint.is_spoilt(value):
                raise ProtocolError("its result holds secrets, so only a masked copy was kept")
        except ProtocolError as error:
            if state.content != item.content:  # It is reported as changed, which needs no result.
                return attrs.evolve(state, value=None)
            # Whatever comes of reading the result again, the journal keeps its word and the item is not sent.
            item.identity_if_reread = item.identity if self.rules.retrieves and not item.outdated_as else None
            item.identity = item.request = None
            unreadable = events.Unreadable(ProtocolError(f"this succeeded in an earlier run, but {error}"))
            return advance(state, unreadable, self.rules)
        is_uncompared = item.secrets.values or (item.outdated_as and item.secrets.guesses)
        warnings = (*state.warnings, SECRETS_NOT_COMPARED) if is_uncompared else state.warnings
        return attrs.evolve(state, value=value, warnings=warnings)


def _lacks_secrets(item: Item, identity: str, record: Record) -> bool:
    """Whether the service may yet echo a secret that was sent, and that the item does not have now."""
    ticket = record.detail["ticket"] if record.state == "pending" else None
    if ticket and not (has_job(ticket) or (ticket.ending and ticket.ending.parts)):
        return False  # The whole result came with the submission's reply, and was masked then.
    if item.fields is None and record.is_open and not is_current(record.content):
        return True  # An earlier format does not say whether the item had any.
    return record.detail.get("secrets") not in (None, fingerprint(identity, item.secrets.own))


def _make_invalid(item: Item, problem: InvalidItem) -> None:
    item.problem = problem.with_traceback(None)
    item.request = item.content = None


def _take(item: Item, found: Found) -> None:
    item.record = found.record
    item.record_format = found.format
    item.outdated_as = found.identity if found.is_outdated else None


@contextlib.contextmanager
def _blaming_the_item() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidItem(f"cannot read {error.filename}: {error.strerror}") from None
    except ConfigError:
        raise
    except (TypeError, ValueError, RecursionError):
        raise InvalidItem("the item is not plain JSON; are all its field names strings?") from None
