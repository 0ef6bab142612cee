"""Admission works out the state in which an item begins a run: new, invalid, or wherever an earlier run left it.

`Client.map` and `Client.preview` both use this module, so a preview cannot disagree with the real run.

There are two steps. `Admission.identify` encodes the item and finds its journal key. `Admission.recall` then reads the
journal record under that key. Between the two, a call that writes to the journal waits until it holds the key.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from ..._journal.claims import copy_to_replay
from ..._journal.history import TargetRecords
from ..._journal.identity import RULE, fingerprint, identity_by_content, is_current, is_surely_another_key, key_of
from ..._journal.legacy.items import LegacyItems, LegacyMatch
from ..._journal.records import Record, encode_parts, from_record
from ..._journal.tally import Tally
from ..._journal.targets import wrong_key_error
from ..._lifecycle import events
from ..._lifecycle.decisions import resume
from ..._lifecycle.states import FailedState, State, SucceededState, Unsent, has_job
from ..._lifecycle.table import advance
from ..._model import idempotency
from ..._model.errors import ConfigError, InvalidItem, ProtocolError
from ..._model.items import ColumnKey
from ..._model.masking import restore_guesses, texts_in
from ..._secrets.deciding import BESIDE_EACH_ITEM, SECRETS_NOT_COMPARED, WITH_NO_KEY, require_declared
from ..endpoint import Endpoint
from ..item import Item
from ..ledger import Clock
from ..own_keys import own_key_of
from .content import ItemDigester
from .journal_options import JournalOptions


@attrs.frozen
class Admitted:
    """Where an item starts from in this run, once it has been encoded and looked up in the journal."""

    #: The state in which the item begins this run.
    state: State
    #: The state that the journal has under the item's key. It can differ from ``state``, as when a failure is retried.
    stored: State | None = None
    #: True if ``state`` has to be written to the journal even though no request has been made. A success or a failure
    #: is then written at once.
    is_news: bool = False


NEW = Admitted(Unsent())


def invalid(problem: InvalidItem) -> Admitted:
    """Return the starting state of an item that fails without being sent."""
    return Admitted(FailedState(None, problem))


class Admission:
    """Encodes each item of one call, finds its secrets, and looks it up in the journal.

    ``history`` reads the journal, and is None if the call has none. ``is_lone`` is true for a call that takes a single
    item, such as ``run``. ``is_preview`` is true for `Client.preview`, which needs to know which items repeat a key.
    Subclasses admit other kinds of input: tickets, journal records and amendments.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        journal_options: JournalOptions,
        history: TargetRecords | None,
        *,
        is_lone: bool = False,
        is_preview: bool = False,
    ) -> None:
        self.rules = journal_options.rules(endpoint)
        self.clock = Clock()
        self.history = history
        #: The oldest format among the journal's records for this endpoint, or None if it has no such records.
        self.oldest_format = history.oldest_rule if history else None
        self._endpoint = endpoint
        self._journal_options = journal_options
        self._is_lone = is_lone
        self._tally = Tally(history.path if history else "")

        # Computing each item's digest takes time, so we skip it where it has no use. A preview (a dry run) needs it
        # only to compare the item with a journal record, to derive a key, or to notice that the item is not plain JSON
        # or has an unreadable file. None of that applies if the journal has no records yet, and the items are rows of a
        # table that have a key column and upload nothing.
        is_first_preview = is_preview and self.oldest_format is None
        skips_digests = is_first_preview and isinstance(journal_options.key, ColumnKey) and not endpoint.operation.body
        self._digester = ItemDigester(endpoint) if history and not skips_digests else None

        # The caller's key function can start returning different keys without any change to its code, as when it is a
        # closure. Every item would then look new and be sent again. To catch that, whenever an item's key is not in the
        # journal, we also search the journal for the item's digest.
        self._checks_for_changed_keys = callable(journal_options.key) and self.oldest_format is not None
        # Noticing that two items of the input have the same key costs a query for each item, so we only do it for the
        # three features that need to know.
        self._counts_keys = is_preview or self._checks_for_changed_keys or journal_options.resend_unknown

        # This recognises journal records whose digests were made by an earlier release, if there may be any.
        self._legacy = None
        if history and (self.oldest_format or RULE) < RULE:
            credentials = endpoint.sender.credentials.values()
            self._legacy = LegacyItems(
                history, self._tally.count_occurrence, endpoint.operation, endpoint.secrets, credentials
            )

    def close(self) -> None:
        self._tally.close()

    async def identify(self, item: Item) -> Admitted | None:
        """Encode an item and set its ``key``. Return None if it has a key, and the caller must go on to `recall`.

        An item has no key if there is no journal, or if it is too invalid to have one. There is then nothing to look
        up, and we return the state in which the item begins.

        An item that cannot be encoded still gets a key if possible. It may have been valid when an earlier run sent it,
        and we must follow that job regardless.
        """
        try:
            self._encode(item)
            if self._digester:
                with _errors_as_invalid_item():
                    item.content = await self._digester.digest(item)
                if self._journal_options.parts:
                    item.parts = encode_parts(self._journal_options.parts(item.given))
        except InvalidItem as error:
            _make_invalid(item, error)
        if self.history:
            self._find_key(item)
        if item.idempotency_key and item.request and not self._is_lone:
            self._check_idempotency_key_is_unique(item)
        if item.key is not None:
            return None
        return invalid(item.problem) if item.problem else NEW

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Read the journal record under the item's key, and return the state in which the item begins.

        ``has_waited`` is true if the item had to wait for another item with the same key to finish with that record.
        """
        await self._find_record(item)
        return self._resume_from_record(item, has_waited=has_waited)

    def _encode(self, item: Item) -> None:
        """Set the item's ``fields``, ``request``, ``secrets`` and ``idempotency_key``, or raise `InvalidItem`."""
        endpoint = self._endpoint
        item.fields = endpoint.fields_of(item.given)
        with _errors_as_invalid_item():
            try:
                item.request = endpoint.encode(item.given, item.fields)
            finally:  # The secrets of an invalid item must be hidden too.
                body = item.request.upload if item.request else None
                item.secrets = endpoint.secrets.of_item(item.given, item.fields, body)
            if endpoint.takes_key:
                item.idempotency_key = own_key_of(endpoint, item, self._journal_options.idempotency_key)
                item.secrets.make_public(idempotency.unquoted(item.idempotency_key or ""))

    def _find_key(self, item: Item) -> None:
        """Set the item's journal ``key``, unless the item is too invalid to have one."""
        key_source = self._journal_options.key_source
        secrets = item.secrets
        if key_source is None:
            # The item is identified by its digest, and by how many identical items have come before it.
            if item.content:
                require_declared(secrets.guesses.values(), WITH_NO_KEY)
                require_declared(secrets.guesses_beside.values(), BESIDE_EACH_ITEM)
                _, occurrence = self._tally.count_occurrence(item.content, item.index)
                item.key = identity_by_content(item.content, occurrence)
            return
        try:
            key = key_of(key_source, item.given, item.fields)
        except Exception as error:
            # The caller's key function is allowed to crash on an item that is invalid anyway. Otherwise it has a bug.
            if not (item.problem or isinstance(error, InvalidItem)):
                raise
            _make_invalid(item, item.problem or InvalidItem(str(error)))
            return
        secrets.make_public(key)
        require_declared(secrets.guesses_beside.values(), BESIDE_EACH_ITEM)
        item.key = key
        if self._counts_keys:
            first_index, count = self._tally.count_occurrence(key, item.index)
            item.repeats = first_index if count > 1 else None

    def _check_idempotency_key_is_unique(self, item: Item) -> None:
        """Mark the item invalid if a different item of this call has the same idempotency key.

        The service might otherwise skip the second item and reply with the first item's result: a false success.
        """
        assert item.request
        has_explicit_key = item.key is not None and self._journal_options.key_source is not None
        item_hash = hash(item.key if has_explicit_key else repr([item.request.url, item.fields]))
        # The NUL prefix keeps idempotency keys apart from the journal keys in the same tally.
        first_hash, _ = self._tally.count_occurrence(f"\0{item.idempotency_key}", item_hash)
        if first_hash != item_hash:
            item.problem = InvalidItem("another item of this call has the same idempotency key")
            # We keep the item's digest (``content``), since the journal may show that an earlier run did this item.
            item.request = None

    async def _find_record(self, item: Item) -> None:
        """Set the item's ``record`` from the journal. A record from an earlier release may also change its ``key``."""
        assert self.history
        assert item.key is not None
        item.record = self.history.recall(item.key)
        if self._journal_options.key_source is None and not self._journal_options.takes_any_key:
            await self._match_by_content(item)
        elif item.record and item.record.content:
            if self._legacy and not is_current(item.record.content):
                legacy_digests = await self._legacy_digests(item)
                _use_legacy_record(item, self._legacy.by_key(item.record, item.key, item.content, legacy_digests))
        elif self._checks_for_changed_keys and item.content:
            # The item's key is not in the journal. If an earlier run sent the same data under another key, the key
            # function may have changed, and going on would send every item again. We raise if that is evident.
            digests = [item.content, *await self._legacy_digests(item)]
            old_key = self.history.find_unseen_key(digests, self._tally.has_seen)
            key_function = self._journal_options.key
            if old_key is not None and is_surely_another_key(key_function, item.fields, old_key, is_lone=self._is_lone):
                raise wrong_key_error(self.history.path, f"another key (it has one of these as {old_key!r})")

    async def _match_by_content(self, item: Item) -> None:
        """Settle which journal record, if any, belongs to an item whose key was derived from its digest."""
        assert item.content
        if item.record and item.record.content not in ("", item.content):
            item.record = None
        if self._legacy is None:
            return
        # An earlier release stored identical items under their digest and a count: the first, the second and so on.
        # `by_content` keeps that count, so it must see every item, even one that already has a record.
        found = self._legacy.by_content(item.content, await self._legacy_digests(item), item.index)
        if found and not (item.record and item.record.content):
            _use_legacy_record(item, found)
            # A record that has to be rewritten in the current format (``is_outdated``) will be moved to the item's new
            # key. Any other stays where it is, so the item takes over its old key.
            if not found.is_outdated:
                item.key = found.identity

    async def _legacy_digests(self, item: Item) -> list[str]:
        """Return the digests that earlier releases could have made of the item, if the journal may have any."""
        if not (self._legacy and item.request):
            return []
        return await self._legacy.contents_of(item.given, item.fields, item.request.upload)

    def _resume_from_record(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Return the state in which an item begins, given its journal ``record``.

        This also sets the item's ``identity``, without which nothing about the item is written to the journal.
        """
        assert item.key is not None
        item.identity = item.key
        record = item.record
        secrets = item.secrets
        now = self.clock.now()
        # ``retry_failed`` and ``resend_unknown`` allow an item to be sent again after a failure or a lost reply from
        # before this call began. They must not apply if the record was written just now, by another item with the same
        # key. That may be so if this item had to wait for its key, or repeats a key in the input.
        rules = attrs.evolve(self.rules, retry_failed=False) if has_waited else self.rules
        may_be_from_this_call = self.rules.resend_unknown and (has_waited or item.repeats is not None)
        stored = None
        if record:
            stored = from_record(record, now, is_inherited=not may_be_from_this_call)
            item.counted_as = record.counted_as
        handover = item.claim.handover if item.claim else None
        if handover:
            # This item waited for another with the same key, which has passed us its final state in memory. Unlike the
            # journal's copy, that is not masked and may echo the other item's secrets, so we hide those too.
            stored = copy_to_replay(handover.state)
            secrets.others += handover.secrets.own + handover.secrets.others
            secrets.is_incomplete = handover.secrets.is_incomplete
        if record and _has_lost_secrets(item, item.key, record):
            # The item was sent with a secret that it no longer has, so we could not mask that secret if the service
            # echoed it. Instead we hide all the service's text about the item, except for values that are in the item
            # and are not secret.
            secrets.is_incomplete = True
            secrets.public = tuple(text for text in texts_in(item.fields) if text not in secrets.own)
        state = resume(stored, item.content, rules, now) if stored else Unsent()
        if isinstance(state, SucceededState):
            state = self._with_result(item, state)
        elif isinstance(state, Unsent) and item.problem:
            state = FailedState(None, item.problem)
        return Admitted(state, stored)

    def _with_result(self, item: Item, state: SucceededState) -> State:
        """Convert the JSON of a stored success to the operation's result type.

        If the stored JSON is not usable, because it was masked or no longer fits the type, return the state for reading
        the result from the service again.
        """
        if state.is_masked:
            state = attrs.evolve(state, data=restore_guesses(state.data, item.fields))
        try:
            value = self._endpoint.convert(state.data)
            if state.is_masked and not self.rules.masked_results and self._endpoint.still_shows_masking(value):
                raise ProtocolError("its result holds secrets, so only a masked copy was kept")
        except ProtocolError as error:
            # If the item has been edited since it succeeded, its outcome will be `ItemChanged`, which needs no result.
            if state.content != item.content:
                return attrs.evolve(state, value=None)
            # The result has to be fetched again. Even if that fails, the item must not be resent and the journal must
            # keep the success, so we clear ``request`` (what to send) and ``identity`` (the key to write under).
            item.identity_if_reread = item.identity if self.rules.retrieves and not item.outdated_key else None
            item.identity = item.request = None
            unreadable = events.Unreadable(ProtocolError(f"this succeeded in an earlier run, but {error}"))
            return advance(state, unreadable, self.rules)
        # We notice edits by comparing digests, but a digest leaves out the item's secrets. So we warn that a change to
        # one, such as a new password, has not been noticed or sent. An earlier release's digest also left out the
        # values that only look secret (``guesses``).
        warnings = state.warnings
        if item.secrets.values or (item.outdated_key and item.secrets.guesses):
            warnings = (*warnings, SECRETS_NOT_COMPARED)
        return attrs.evolve(state, value=value, warnings=warnings)


def _has_lost_secrets(item: Item, key: str, record: Record) -> bool:
    """Return True if the service could still echo a secret that was sent earlier and is no longer in the item."""
    ticket = record.detail["ticket"] if record.state == "pending" else None
    if ticket and not (has_job(ticket) or (ticket.ending and ticket.ending.parts)):
        return False  # The whole result came in the reply to the submission, and was masked at that time.
    if item.fields is None and record.is_open and not is_current(record.content):
        return True  # We do not have the item, and a record in an earlier format does not say whether it had secrets.
    return record.detail.get("secrets") not in (None, fingerprint(key, item.secrets.own))


def _make_invalid(item: Item, problem: InvalidItem) -> None:
    """Note why an item cannot be sent, and discard its request and its digest."""
    item.problem = problem.with_traceback(None)
    item.request = item.content = None


def _use_legacy_record(item: Item, found: LegacyMatch) -> None:
    """Give an item the journal record that an earlier release made for it."""
    item.record = found.record
    item.record_format = found.format
    item.outdated_key = found.identity if found.is_outdated else None


@contextlib.contextmanager
def _errors_as_invalid_item() -> Iterator[None]:
    """Turn the errors that a malformed item can cause into `InvalidItem`, so that only that one item fails."""
    try:
        yield
    except OSError as error:
        raise InvalidItem(f"cannot read {error.filename}: {error.strerror}") from None
    except ConfigError:  # This is a `ValueError` too, but it is about the operation and not about the item.
        raise
    except (TypeError, ValueError, RecursionError):
        raise InvalidItem("the item is not plain JSON; are all its field names strings?") from None
