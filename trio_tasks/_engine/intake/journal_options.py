"""How a call uses a journal: which one, by which key, and what it may send again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias, get_args

import attrs

from ..._journal import targets
from ..._journal.history import History
from ..._journal.identity import BY_IDEMPOTENCY_KEY, Callers, Key, describe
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
    """A call's arguments that concern its journal."""

    journal: JournalOrPath | None = None
    key: Key = None
    #: Gives the caller's own idempotency key for an item.
    idempotency_key: Key = None
    retry_failed: bool = False
    resend_unknown: bool = False
    callers: Callers = "same"
    masked_results: bool = False
    #: These two are about the run that the call begins. An open journal has its run already.
    label: str = ""
    goes_on: bool = False
    #: Whether the call has no items of its own, and takes the journal's under whatever key they have.
    takes_any_key: bool = False
    parts: Callable[[Any], Parts] | None = None
    #: If the items are amendments: the operation whose items they change.
    amends: Endpoint | None = None

    def __attrs_post_init__(self) -> None:
        choices = get_args(Callers)
        if self.callers not in choices:
            raise ConfigError(f"callers must be one of {', '.join(map(repr, choices))}")

    @property
    def known_by(self) -> Key:
        """Two equal items with different idempotency keys are different work, so those keys come before the content."""
        return self.idempotency_key if self.key is None else self.key

    @property
    def _described_key(self) -> str | None:
        """What a journal calls the key, or None if any key will do."""
        if self.takes_any_key:
            return None
        return describe(self.key) if self.known_by is self.key else BY_IDEMPOTENCY_KEY

    def rules(self, endpoint: Endpoint) -> Rules:
        operation = endpoint.operation
        return Rules(
            idempotent=operation.idempotent,
            key_lifetime=operation.idempotency_lifetime if endpoint.takes_key else 0.0,
            has_lookup=operation.lookup is not None,
            looks_first=operation.lookup is not None and operation.lookup.before_sending,
            lookup_only_confirms=operation.lookup is not None and operation.lookup.only_confirms,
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
        """Give the journal's section for the endpoint, if there is a journal. A path is locked for just this call."""
        if self.journal is None:
            yield None
            return
        endpoint = self.amends or endpoint
        self._check_secrets(endpoint)
        async with contextlib.AsyncExitStack() as stack:
            journal = self.journal
            if not isinstance(journal, Journal):
                journal = await stack.enter_async_context(lock_journal(journal, self.label, goes_on=self.goes_on))
            section = await journal._section(endpoint.target, self.key, self._described_key, self.callers)
            if section:
                stack.enter_context(section.used())
            yield section

    @contextlib.asynccontextmanager
    async def copy(self, endpoint: Endpoint, condition: str = "1") -> AsyncIterator[History | None]:
        """Give a copy of the endpoint's records that meet a condition, if there is a journal. This writes nothing."""
        if self.journal is None:
            yield None
            return
        self._check_secrets(endpoint)
        path = os.fspath(self.journal)

        def copy() -> History:
            target = targets.find(path, endpoint.target, self._described_key, self.callers)
            return History.copied(path, target, condition, closing)

        with contextlib.ExitStack() as closing:
            yield await off_thread(copy)

    def _check_secrets(self, endpoint: Endpoint) -> None:
        require_declared(endpoint.secrets.guesses.values(), BESIDE_EACH_ITEM)
        for key in self.key, self.idempotency_key:
            if isinstance(key, str) and is_among(key, endpoint.secrets.secret_fields):
                raise ConfigError(f"the key {key!r} is secret, and keys are stored in the journal")
