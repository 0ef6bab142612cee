"""How one call uses a journal: which journal, what identifies an item in it, and what may be sent again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias, get_args

import attrs

from ..._journal import targets
from ..._journal.history import TargetRecords
from ..._journal.identity import BY_IDEMPOTENCY_KEY, Callers, Key, describe_key
from ..._journal.opening import Journal, lock_journal
from ..._journal.section import Section
from ..._lifecycle.decisions import Rules
from ..._model.amendments import Parts
from ..._model.errors import ConfigError
from ..._model.secret_names import is_among
from ..._secrets.deciding import BESIDE_EACH_ITEM, require_declared
from ..._threads import off_thread
from ..endpoint import Endpoint

JournalOrPath: TypeAlias = Journal | str | os.PathLike[str]


@attrs.frozen(kw_only=True)
class JournalOptions:
    """The arguments of a call that concern its journal. `Client.map` documents the ones that users can pass."""

    journal: JournalOrPath | None = None
    key: Key = None
    #: The field or function that gives the caller's own idempotency key for an item.
    idempotency_key: Key = None
    retry_failed: bool = False
    resend_unknown: bool = False
    callers: Callers = "same"
    masked_results: bool = False
    #: The name of the run that this call starts. It applies only to a path, since an open journal already has a run.
    label: str = ""
    #: True to continue the journal's last run, if that has the same label, instead of starting a new one.
    same_run: bool = False
    #: True if the call computes no keys itself, as in ``resume``, and so accepts whatever kind of key the journal uses.
    takes_any_key: bool = False
    parts: Callable[[Any], Parts] | None = None
    #: For ``amend``, which changes items that were sent before: the endpoint to which those items were sent. The
    #: changes are stored in that endpoint's journal records.
    amends: Endpoint | None = None

    def __attrs_post_init__(self) -> None:
        choices = get_args(Callers)
        if self.callers not in choices:
            raise ConfigError(f"callers must be one of {', '.join(map(repr, choices))}")

    @property
    def key_source(self) -> Key:
        """The field or function that gives an item's journal key, or None if a digest of the item serves as its key.

        Without a ``key``, we use the idempotency key, since equal items with different ones are different work.
        """
        return self.idempotency_key if self.key is None else self.key

    @property
    def _key_description(self) -> str | None:
        """A description of where keys come from, such as a field's name, or None if this call accepts any keys.

        A journal stores this and refuses a later call with another, under whose keys every item would look new.
        """
        if self.takes_any_key:
            return None
        return describe_key(self.key) if self.key_source is self.key else BY_IDEMPOTENCY_KEY

    def rules(self, endpoint: Endpoint) -> Rules:
        """Gather what the operation declares and what the caller allows, for deciding what to do with each item."""
        operation = endpoint.operation
        lookup = operation.lookup
        return Rules(
            idempotent=operation.idempotent,
            key_lifetime=operation.idempotency_lifetime if endpoint.takes_key else 0.0,
            has_lookup=lookup is not None,
            looks_first=lookup is not None and lookup.before_sending,
            lookup_only_confirms=lookup is not None and lookup.only_confirms,
            can_find=operation.find is not None,
            refuses_duplicates=operation.exists is not None,
            takes_chunks=operation.chunks is not None,
            retrieves=operation.retrieve is not None and operation.chunks is None,
            retry_failed=self.retry_failed,
            resend_unknown=self.resend_unknown,
            masked_results=self.masked_results,
        )

    @contextlib.asynccontextmanager
    async def open(self, endpoint: Endpoint) -> AsyncIterator[Section | None]:
        """Open the endpoint's records in the journal for writing. A journal given as a path is locked meanwhile.

        This yields None if there is no journal. It also does if the call only follows existing jobs
        (``takes_any_key``), and the journal has no records for the endpoint.
        """
        journal = self.journal
        if journal is None:
            yield None
            return
        endpoint = self.amends or endpoint
        self._check_secrets(endpoint)
        async with contextlib.AsyncExitStack() as stack:
            if not isinstance(journal, Journal):
                journal = await stack.enter_async_context(
                    lock_journal(journal, self.label, continues_last_run=self.same_run)
                )
            section = await journal._section(endpoint.target, self.key, self._key_description, self.callers)
            if section:
                stack.enter_context(section.used())
            yield section

    @contextlib.asynccontextmanager
    async def snapshot(self, endpoint: Endpoint, condition: str = "1") -> AsyncIterator[TargetRecords | None]:
        """Yield a temporary copy of the endpoint's journal records, or None if there is no journal.

        ``condition`` is an SQL expression that selects the records to copy. The journal itself is only read.
        """
        if self.journal is None:
            yield None
            return
        self._check_secrets(endpoint)
        path = os.fspath(self.journal)

        def copy_records() -> TargetRecords:
            target = targets.find(path, endpoint.target, self._key_description, self.callers)
            return TargetRecords.copied(path, target, condition, cleanup)

        with contextlib.ExitStack() as cleanup:
            yield await off_thread(copy_records)

    def _check_secrets(self, endpoint: Endpoint) -> None:
        """Raise if using a journal is unsafe because of a secret.

        That is so if a key comes from a secret field, since keys are stored. It is also so if a value that is sent with
        every item, such as a query parameter, looks secret and the user has not declared whether it is. We could then
        not tell whether a new value is a rotated credential or makes the items different work.
        """
        require_declared(endpoint.secrets.guesses.values(), BESIDE_EACH_ITEM)
        for key in self.key, self.idempotency_key:
            if isinstance(key, str) and is_among(key, endpoint.secrets.secret_fields):
                raise ConfigError(f"the key {key!r} is secret, and keys are stored in the journal")
