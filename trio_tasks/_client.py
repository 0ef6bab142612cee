"""The client: every call that users make."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import ssl
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast, overload
from urllib.parse import parse_qsl

import cattrs
import httpx
import trio

from ._engine.batch import Batch, BatchOptions, open_batch
from ._engine.cancel_all import Cancellation, cancel_all
from ._engine.durations import JobDurations
from ._engine.endpoint import Endpoint, KeptFindings, target_of
from ._engine.intake.journal_options import JournalOptions, JournalOrPath
from ._engine.intake.preview import Preview, open_previews
from ._engine.job.lookup import records_in
from ._engine.job.watch import status_of
from ._engine.limiter import JobLimiter
from ._engine.requests import CallContext, Requests
from ._engine.wakes import Wakes
from ._engine.whole_calls import run_all, run_one, submit_one
from ._http.credentials import UrlCredentials
from ._http.httpx_client import make_httpx_client, require_httpx
from ._http.sender import Sender
from ._journal.identity import Callers, Key
from ._journal.opening import Journal
from ._journal.targets import find_in
from ._limits.governor import Governor
from ._limits.throttle import Throttle
from ._model import templates
from ._model.amendments import Amendment, Parts
from ._model.errors import ConfigError, Error, GaveUp, Unsupported
from ._model.events import AroundJob, Event, Status
from ._model.masking import Mask
from ._model.operation import Operation, check_content_type, with_key_among_chunks
from ._model.policy import Policy, overridden
from ._model.reply import Reply
from ._model.secret_names import is_among
from ._model.settings import require_positive, several
from ._model.ticket import Ticket
from ._model.types.conversion import STRICT, require_hooks, with_class_methods
from ._secrets.operation import OperationSecrets
from ._trio_run import OwningRun, require_trio
from .dialects import Call, Dialect, Tasks

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")
A = TypeVar("A", bound=Amendment)
OwnKey: TypeAlias = str | int | uuid.UUID
MAX_REPLY_BYTES = 16 * 1024 * 1024
_OPERATIONS_REMEMBERED = 256


def _hooks(on_event: Callable[[Event], object] | None) -> list[Callable[[Event], object]]:
    if inspect.iscoroutinefunction(on_event):
        raise TypeError("on_event must be a synchronous function")
    return [on_event] if on_event else []


def _shared_by_calls(
    method: str, path: str, max_jobs: int | None
) -> tuple[Throttle, JobDurations, KeptFindings, JobLimiter | None]:
    """Make the last fields of an `Endpoint`. The method and the path only tell operations apart, for a cache."""
    return (
        Throttle(),
        JobDurations(),
        functools.lru_cache(4)(lambda _: (trio.Lock(), [])),
        JobLimiter(max_jobs) if max_jobs else None,
    )


def _fixed_parts(header: str) -> list[str]:
    """Of a template, short words such as ``Bearer`` are no secret."""
    if not templates.has_a_name(header):
        return [header]
    return re.findall(r"[\w+/.=-]{8,}", re.sub(r"\{[^{}]*\}", " ", header))


def _checked(dialect: Dialect) -> Dialect:
    if not isinstance(dialect, Dialect):
        raise TypeError(f"dialect must be an instance such as trio_tasks.dialects.Azure(), not {dialect!r}")
    return dialect


def _one_key(idempotency_key: OwnKey | None, item: object) -> Key:
    """`Client.map` takes a field's name or a function here. Sent as it is, either would be one key for every item."""
    if idempotency_key is None:
        return None
    if not isinstance(idempotency_key, OwnKey):
        raise TypeError(f"idempotency_key must be a string, an int or a UUID, not {type(idempotency_key).__name__}")
    name = str(idempotency_key)
    if not name or (name in item if isinstance(item, Mapping) else hasattr(item, name)):
        raise ConfigError(f"idempotency_key must be the key itself, such as an order's id, and not {name!r}")
    return lambda _: idempotency_key


class Client:
    """Runs jobs over an ``httpx.AsyncClient`` that you own, with its base URL, auth, headers, cookies and hooks.

    `open_client` is the usual way to get one. A client starts no task of its own: every job runs inside the call
    that asked for it. It belongs to the ``trio.run`` that first uses it, and raises `RuntimeError` in any other.

    :param http: The httpx client, which you close.
    :param dialect: The service's polling protocol. The default is `~trio_tasks.dialects.Tasks`.
    :param policy: The limits on each job. A call's own policy overrides the fields that it states.
    :param max_requests: The most requests at once, over all calls.
    :param rate: The most requests per second, over all calls.
    :param converter: Your own cattrs converter; see `make_converter`.
    :param on_event: A quick, synchronous function that is given each `Event`.
    :param around_job: Given a `JobInfo`, it returns a context manager, which is entered in the job's own task before
        its first request and left once its items have their outcomes.
    :param trusted_origins: Origins besides the base URL's that may be sent your credentials, cookies and headers.
    :param max_reply_bytes: The largest reply to read, before and after decompression.
    """

    def __init__(
        self,
        http: httpx.AsyncClient,
        *,
        dialect: Dialect | None = None,
        policy: Policy | None = None,
        max_requests: int = 50,
        rate: float | None = None,
        converter: cattrs.Converter | None = None,
        on_event: Callable[[Event], object] | None = None,
        around_job: AroundJob | None = None,
        trusted_origins: Iterable[str] = (),
        max_reply_bytes: int = MAX_REPLY_BYTES,
    ) -> None:
        require_positive(max_requests=max_requests, rate=rate, max_reply_bytes=max_reply_bytes)
        self._hooks, self._around_job, self._wakes = _hooks(on_event), around_job, Wakes()
        require_httpx(http=http, transport=getattr(http, "_transport", None))
        self._run = OwningRun("client")
        self._policy = policy or Policy()
        self._sender = Sender(http, several(trusted_origins), max_reply_bytes)
        self._governor = Governor(max_requests, rate)
        self._dialect = _checked(dialect or Tasks())
        self._converter = with_class_methods(converter.copy()) if converter else STRICT
        self._shared = functools.lru_cache(_OPERATIONS_REMEMBERED)(_shared_by_calls)
        self._require_hooks = functools.lru_cache(_OPERATIONS_REMEMBERED)(
            functools.partial(require_hooks, self._converter)
        )

    @property
    def policy(self) -> Policy:
        """The client's own policy."""
        return self._policy

    @overload
    async def run(
        self,
        operation: Operation[None, Out],
        item: None = None,
        *,
        idempotency_key: OwnKey | None = ...,
        journal: JournalOrPath | None = ...,
        key: str | Callable[[Any], object] | None = ...,
        policy: Policy | None = ...,
        on_event: Callable[[Event], object] | None = ...,
        retry_failed: bool = ...,
        resend_unknown: bool = ...,
        callers: Callers = ...,
    ) -> Out: ...

    @overload
    async def run(
        self,
        operation: Operation[In, Out],
        item: In,
        *,
        idempotency_key: OwnKey | None = ...,
        journal: JournalOrPath | None = ...,
        key: str | Callable[[In], object] | None = ...,
        policy: Policy | None = ...,
        on_event: Callable[[Event], object] | None = ...,
        retry_failed: bool = ...,
        resend_unknown: bool = ...,
        callers: Callers = ...,
    ) -> Out: ...

    async def run(
        self,
        operation: Operation[Any, Out],
        item: Any = None,
        *,
        idempotency_key: OwnKey | None = None,
        journal: JournalOrPath | None = None,
        key: Key = None,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        retry_failed: bool = False,
        resend_unknown: bool = False,
        callers: Callers = "same",
    ) -> Out:
        """Submit a job, wait for it, and return its result.

        Any other outcome raises `JobFailed`, `JobPending`, `JobNotSent` or `JobUnknown`. If this call is cancelled, the
        remote job goes on unless the policy has ``cancel_remote``. It is logged, and the event hook gets its ticket.

        :param operation: The endpoint that starts the job.
        :param item: What to send. Leave it out only if the operation takes nothing.
        :param idempotency_key: Your own key for this piece of work, such as an order's id. A service that honours it
            does the work once, however often and wherever this call is repeated. The operation must have a place for
            it.
        :param journal: A path, or an open `Journal` that other calls may be using too. It records the item, so that the
            same call returns the first one's result and sends nothing twice.
        :param key: The field, or a function of the item, by which the journal knows it. By default that is its
            ``idempotency_key`` if you give one, and otherwise its content. It has no effect without a journal.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param retry_failed: Send again what the journal says failed, even if it is unchanged.
        :param resend_unknown: Send again what an earlier call left in doubt. This may do the work twice.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=_one_key(idempotency_key, item),
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
        )
        return cast(Out, await run_one(self._order(operation, policy, on_event, journal_options), item))

    @overload
    async def submit(
        self,
        operation: Operation[None, Out],
        item: None = None,
        *,
        idempotency_key: OwnKey | None = ...,
        journal: JournalOrPath | None = ...,
        key: str | Callable[[Any], object] | None = ...,
        policy: Policy | None = ...,
        on_event: Callable[[Event], object] | None = ...,
        retry_failed: bool = ...,
        resend_unknown: bool = ...,
        callers: Callers = ...,
    ) -> Ticket[Out]: ...

    @overload
    async def submit(
        self,
        operation: Operation[In, Out],
        item: In,
        *,
        idempotency_key: OwnKey | None = ...,
        journal: JournalOrPath | None = ...,
        key: str | Callable[[In], object] | None = ...,
        policy: Policy | None = ...,
        on_event: Callable[[Event], object] | None = ...,
        retry_failed: bool = ...,
        resend_unknown: bool = ...,
        callers: Callers = ...,
    ) -> Ticket[Out]: ...

    async def submit(
        self,
        operation: Operation[Any, Out],
        item: Any = None,
        *,
        idempotency_key: OwnKey | None = None,
        journal: JournalOrPath | None = None,
        key: Key = None,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        retry_failed: bool = False,
        resend_unknown: bool = False,
        callers: Callers = "same",
    ) -> Ticket[Out]:
        """Return a ticket as soon as the service has accepted the job. Errors and cancellation are as for `run`.

        :param operation: The endpoint that starts the job.
        :param item: What to send. Leave it out only if the operation takes nothing.
        :param idempotency_key: Your own key for this piece of work, such as an order's id. A service that honours it
            does the work once, however often and wherever this call is repeated. The operation must have a place for
            it.
        :param journal: A path, or an open `Journal` that other calls may be using too. The job is on disk before this
            returns, so `resume` collects it after a crash. The same call again gives a ticket for the same job.
        :param key: The field, or a function of the item, by which the journal knows it. By default that is its
            ``idempotency_key`` if you give one, and otherwise its content. It has no effect without a journal.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param retry_failed: Send again what the journal says failed, even if it is unchanged.
        :param resend_unknown: Send again what an earlier call left in doubt. This may do the work twice.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=_one_key(idempotency_key, item),
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
        )
        return await submit_one(self._order(operation, policy, on_event, journal_options, goal="ticket"), item)

    async def wait(
        self,
        operation: Operation[In, Out],
        ticket: Ticket[Out],
        *,
        item: In | None = None,
        journal: JournalOrPath | None = None,
        key: str | Callable[[In], object] | None = None,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        callers: Callers = "same",
    ) -> Out:
        """Wait for a job that was submitted anywhere, and return its result. Errors are as for `run`.

        :param operation: The operation that the job was submitted with.
        :param ticket: From `submit`, a `Pending` outcome or `Ticket.from_json`.
        :param item: The job's item, which is not sent. ``retrieve`` gets it as ``job.item``, and its secrets are
            masked.
        :param journal: The journal that has the job, as a path or an open `Journal`. It is told how the job ends, and
            answers by itself if it knows that already.
        :param key: As for `submit`. A ticket that came from a call with a journal knows its key, so only another ticket
            needs this and ``item``.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        """
        self._endpoint_for_ticket(operation, ticket)
        knows_its_key = ticket.journal_key is not None and (item is None or key is None)
        if journal is not None and item is None and not knows_its_key:
            raise ConfigError(
                "this ticket did not come from a call with a journal, so pass its item too; "
                "or use resume, which collects all of the journal's jobs"
            )
        journal_options = JournalOptions(journal=journal, key=key, callers=callers, takes_any_key=knows_its_key)
        return cast(Out, await run_one(self._order(operation, policy, on_event, journal_options, ticket=ticket), item))

    async def status(
        self, operation: Operation[In, Out], ticket: Ticket[Out], *, policy: Policy | None = None
    ) -> Status:
        """Poll once. A poll that goes wrong raises its `Error`, and is not tried again.

        :param operation: The operation that the job was submitted with.
        :param ticket: The job's ticket.
        :param policy: Overrides the fields of the client's policy that it states.
        """
        endpoint = self._endpoint_for_ticket(operation, ticket)
        dialect = endpoint.dialect
        link = ticket.ending.link if ticket.ending and not ticket.ending.is_confirmed else None
        if ticket.ending and not link:
            await trio.lowlevel.checkpoint()
            if ticket.ending.failure:
                return Status("failed", message=ticket.ending.failure[0])
            return Status("succeeded", progress=1.0)

        def read(reply: Reply) -> Status:
            if link and (not reply.ok or reply.is_web_page):
                raise reply.unexpected("the result")
            step = dialect.confirm(reply) if link else dialect.read(ticket, reply)
            return status_of(step, self.mask(operation).hearing(reply.data))

        return await self._ask(endpoint, policy, Call("GET", link) if link else dialect.poll(ticket), read)

    async def cancel(self, operation: Operation[In, Out], ticket: Ticket[Out], *, policy: Policy | None = None) -> None:
        """Ask the service to cancel a job, or raise `Unsupported`. The job may still succeed: `wait` tells.

        :param operation: The operation that the job was submitted with.
        :param ticket: The job's ticket.
        :param policy: Overrides the fields of the client's policy that it states.
        """
        endpoint = self._endpoint_for_ticket(operation, ticket)
        if not ticket.url:
            raise Unsupported("the job finished when it was submitted, so there is nothing to cancel")
        await self._ask(endpoint, policy, endpoint.dialect.cancel(ticket), Reply.raise_for_status)

    async def run_all(
        self,
        operation: Operation[In, Out],
        items: Iterable[In] | AsyncIterable[In],
        *,
        max_in_flight: int = 50,
        idempotency_key: str | Callable[[In], object] | None = None,
        journal: JournalOrPath | None = None,
        key: str | Callable[[In], object] | None = None,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        retry_failed: bool = False,
        resend_unknown: bool = False,
        callers: Callers = "same",
        masked_results: bool = False,
        wait: bool = True,
        label: str = "",
        same_run: bool = False,
        parts: Callable[[In], Parts] | None = None,
    ) -> list[Out]:
        """Run a job for each item, many at once, and return their results in input order.

        One item's failure does not stop the others. If any has not succeeded at the end, this raises `BatchIncomplete`,
        which has every outcome. Cancellation is as for `run`. The items and the results are all held in memory; `map`
        streams them.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable. It is read to its end first.
        :param max_in_flight: The most jobs at once.
        :param idempotency_key: The field, or a function of the item, that gives your own idempotency key for it. The
            operation must have a place for one.
        :param journal: A path, or an open `Journal` that other calls may be using too. It records each item, so that
            the same call resumes after a crash. An item whose key comes again joins the first, or is replayed.
        :param key: The field, or a function of the item, by which the journal knows it. By default that is its
            ``idempotency_key`` if you give one, and otherwise its content. It has no effect without a journal.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param retry_failed: Send again what the journal says failed, even if it is unchanged.
        :param resend_unknown: Send again what an earlier call left in doubt. This may do the work twice.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        :param masked_results: Replay a result that holds secrets as the journal has it, with ``***`` in their place. By
            default it is fetched again.
        :param wait: With False, an item is `Pending` as soon as its job is accepted, and a later call with the journal
            collects it. Only a chunk's ``max_jobs`` then limits the jobs at the service.
        :param label: What the journal calls this run, if ``journal`` is a path.
        :param same_run: Count as a part of the journal's last run, if that has the same label.
        :param parts: Gives an item's `Parts`, which the journal stores with it for `amend`.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=idempotency_key,
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
            masked_results=masked_results,
            label=label,
            goes_on=same_run,
            parts=parts,
        )
        goal = "result" if wait else "no waiting"
        order = self._order(operation, policy, on_event, journal_options, max_in_flight=max_in_flight, goal=goal)
        return await run_all(order, [item async for item in items] if isinstance(items, AsyncIterable) else list(items))

    def map(
        self,
        operation: Operation[In, Out],
        items: Iterable[In] | AsyncIterable[In],
        *,
        max_in_flight: int = 50,
        idempotency_key: str | Callable[[In], object] | None = None,
        journal: JournalOrPath | None = None,
        key: str | Callable[[In], object] | None = None,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        retry_failed: bool = False,
        resend_unknown: bool = False,
        callers: Callers = "same",
        masked_results: bool = False,
        wait: bool = True,
        label: str = "",
        same_run: bool = False,
        parts: Callable[[In], Parts] | None = None,
    ) -> AbstractAsyncContextManager[Batch[In, Out]]:
        """Run a job for each item. Use it with ``async with``, and iterate over the `Batch` for their outcomes.

        Leaving the block stops polling, and cancels remote jobs only if the policy has ``cancel_remote``. If the
        service is down or the credentials are bad, the iteration ends early with `BatchAborted`.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable, such as a memory channel.
        :param max_in_flight: The most jobs taken and not yet delivered. Items are taken no faster than that.
        :param idempotency_key: The field, or a function of the item, that gives your own idempotency key for it. The
            operation must have a place for one.
        :param journal: A path, or an open `Journal` that other calls may be using too. It records each item, so that
            the same call resumes after a crash. An item whose key comes again joins the first, or is replayed.
        :param key: The field, or a function of the item, by which the journal knows it. By default that is its
            ``idempotency_key`` if you give one, and otherwise its content. It has no effect without a journal.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param retry_failed: Send again what the journal says failed, even if it is unchanged.
        :param resend_unknown: Send again what an earlier call left in doubt. This may do the work twice.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        :param masked_results: Replay a result that holds secrets as the journal has it, with ``***`` in their place. By
            default it is fetched again.
        :param wait: With False, an item is `Pending` as soon as its job is accepted, and a later call with the journal
            collects it. Only a chunk's ``max_jobs`` then limits the jobs at the service.
        :param label: What the journal calls this run, if ``journal`` is a path.
        :param same_run: Count as a part of the journal's last run, if that has the same label.
        :param parts: Gives an item's `Parts`, which the journal stores with it for `amend`.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=idempotency_key,
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
            masked_results=masked_results,
            label=label,
            goes_on=same_run,
            parts=parts,
        )
        goal = "result" if wait else "no waiting"
        order = self._order(operation, policy, on_event, journal_options, max_in_flight=max_in_flight, goal=goal)
        return open_batch(order, items)

    def resume(
        self,
        operation: Operation[In, Out],
        journal: JournalOrPath,
        *,
        max_in_flight: int = 50,
        policy: Policy | None = None,
        on_event: Callable[[Event], object] | None = None,
        callers: Callers = "same",
    ) -> AbstractAsyncContextManager[Batch[None, Out]]:
        """Collect what a journal has left unsettled, with no input. Otherwise it is like `map`.

        There is an outcome for each record of this operation that had neither succeeded nor failed when the block
        began. Its ``key`` says which, and its ``item`` is None. Jobs are polled to their end. Nothing is sent, so an
        item that is `Unknown` or `NotSent` stays so until a call is given it.

        :param operation: The operation that the items were sent with.
        :param journal: A path, or an open `Journal` that other calls may be using too. If it has nothing for the
            operation, the batch is empty.
        :param max_in_flight: The most jobs that are polled at once.
        :param policy: Overrides the fields of the client's policy that it states.
        :param on_event: Is given this call's events, after the client's own hook.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        """
        journal_options = JournalOptions(journal=journal, callers=callers, takes_any_key=True)
        return open_batch(
            self._order(operation, policy, on_event, journal_options, max_in_flight=max_in_flight, resumes=True), ()
        )

    async def cancel_all(
        self,
        operation: Operation[In, Out],
        journal: JournalOrPath,
        *,
        dry_run: bool = False,
        policy: Policy | None = None,
        callers: Callers = "same",
    ) -> list[Cancellation]:
        """Poll each unfinished job that a journal has for this operation, and cancel those that still run.

        Their items stay `Pending`, and the next `map` or `resume` learns how they ended. If this call is cancelled, the
        journal still says which jobs it was about to cancel, but for those that another call is waiting for. If four
        jobs are in error before any poll has been answered, this raises `BatchAborted`.

        :param operation: The operation that the items were sent with.
        :param journal: A path, or an open `Journal`.
        :param dry_run: Only poll, and say which jobs would be cancelled.
        :param policy: Overrides the fields of the client's policy that it states.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        """
        journal_options = JournalOptions(journal=journal, callers=callers, label="cancel", takes_any_key=True)
        return await cancel_all(
            self._endpoint(operation), overridden(self._policy, policy), journal_options, dry_run=dry_run
        )

    def wake(self, job: Ticket | str | int) -> None:
        """Poll a job now, as when a webhook says that it has ended. Call this from Trio's thread.

        :param job: Its ticket, or the service's id for it. If it is not being polled yet, the wake is kept for it.
        """
        self._run.check()
        self._wakes.wake(job)

    async def look_up(self, operation: Operation[In, Out], item: In, *, policy: Policy | None = None) -> list[Any]:
        """Make the operation's lookup for an item, once, and return the records as JSON. Errors are as for `status`.

        :param operation: An operation that has a ``lookup``.
        :param item: The item to look for.
        :param policy: Overrides the fields of the client's policy that it states.
        """
        endpoint, lookup = self._endpoint(operation), operation.lookup
        if lookup is None:
            raise Unsupported("the operation has no lookup")
        call = endpoint.lookup_call([(item, endpoint.fields_of(item))])
        return await self._ask(endpoint, policy, call, lambda reply: records_in(reply, lookup))

    def amend(
        self,
        operation: Operation[A, Out],
        amendments: Iterable[A] | AsyncIterable[A],
        *,
        of: Operation[Any, Any],
        journal: JournalOrPath,
        key: str | Callable[[Any], object],
        max_in_flight: int = 50,
        callers: Callers = "same",
        label: str = "",
    ) -> AbstractAsyncContextManager[Batch[A, Out]]:
        """Change items that the service has, and record that under those items. Otherwise it is like `map`.

        The amendments of one item must come together, and may be sent in any order. One that is refused as existing
        counts as done. `preview` gives each item's `Parts`. If the service answers one at once, its ticket does not
        hold the reply.

        :param operation: What sends an amendment. It must be harmless to repeat.
        :param amendments: Any iterable or async iterable of `Amendment`.
        :param of: The operation that the items were sent with.
        :param journal: The journal that has the items, as a path or an open `Journal`.
        :param key: The key that they were sent with.
        :param max_in_flight: The most jobs taken and not yet delivered. Items are taken no faster than that.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        :param label: If ``journal`` is a path, and its last run has this label, the call is a part of that run.
        """
        if operation.chunks or not operation.idempotent:
            raise ConfigError("amend needs an operation that is idempotent, and has no chunks")
        amends = self._endpoint(of)
        journal_options = JournalOptions(
            journal=journal, key=key, callers=callers, label=label, goes_on=True, amends=amends
        )
        return open_batch(self._order(operation, None, None, journal_options, max_in_flight=max_in_flight), amendments)

    def preview(
        self,
        operation: Operation[In, Out],
        items: Iterable[In] | AsyncIterable[In],
        *,
        idempotency_key: str | Callable[[In], object] | None = None,
        journal: JournalOrPath | None = None,
        key: str | Callable[[In], object] | None = None,
        retry_failed: bool = False,
        resend_unknown: bool = False,
        callers: Callers = "same",
        masked_results: bool = False,
    ) -> AbstractAsyncContextManager[AsyncIterator[Preview[In, Out]]]:
        """Say what `map` would do with these arguments, without sending anything or creating the journal.

        Use it with ``async with``, and iterate: there is a `Preview` for each item, in input order.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable, such as a memory channel.
        :param idempotency_key: The field, or a function of the item, that gives your own idempotency key for it. The
            operation must have a place for one.
        :param journal: A path, or an open `Journal`. It is only read.
        :param key: The field, or a function of the item, by which the journal knows it. By default that is its
            ``idempotency_key`` if you give one, and otherwise its content. It has no effect without a journal.
        :param retry_failed: Send again what the journal says failed, even if it is unchanged.
        :param resend_unknown: Send again what an earlier call left in doubt. This may do the work twice.
        :param callers: Whose records in the journal count as this call's; anyone else's raise `OtherCaller`. ``"same"``
            compares every header and fixed credential. ``"same tenant"`` lets the credentials differ, as after rotating
            a token. ``"any"`` compares nothing.
        :param masked_results: Replay a result that holds secrets as the journal has it, with ``***`` in their place. By
            default it is fetched again.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=idempotency_key,
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
            masked_results=masked_results,
        )
        return open_previews(
            self._order(operation, None, None, journal_options, max_in_flight=1).endpoint, journal_options, items
        )

    def journal_in(self, folder: str | os.PathLike[str], operation: Operation[Any, Any]) -> Path:
        """Return a path for a journal, named after this service and operation so that each has its own.

        :param folder: Where the journal is, or is to be.
        :param operation: The operation that it is for.
        """
        secrets = OperationSecrets(operation, self._sender.base_query)
        return find_in(Path(folder), target_of(self._sender, operation.dialect or self._dialect, operation, secrets))

    def mask(self, operation: Operation[Any, Any]) -> Mask:
        """Return a `Mask` for the operation's secret fields and this client's credentials.

        :param operation: The operation whose ``secrets`` it hides.
        """
        return Mask(OperationSecrets(operation).hidden, self._sender.credentials.values())

    def _endpoint(self, operation: Operation[Any, Any]) -> Endpoint:
        require_trio()
        self._run.check()
        if not isinstance(operation, Operation):
            raise TypeError(f"the first argument must be an Operation, not {type(operation).__name__}")
        operation = with_key_among_chunks(operation)
        secrets = OperationSecrets(operation, self._sender.base_query)
        kind: Any = operation.returns
        if kind is not None and (operation.chunks or not operation.retrieve):
            self._require_hooks(kind)
        sender, query = self._sender, parse_qsl(operation.path_and_query.partition("?")[2])
        dialect = _checked(operation.dialect or self._dialect)
        headers = {**dialect.submit_headers, **operation.headers}
        submitted_with = [*sender.client.headers.items(), *headers.items()]
        for name, text in *submitted_with, *dialect.other_headers:
            label = "secret" if is_among(name, secrets.names.in_headers) else name
            sender.credentials.note((label, part) for part in _fixed_parts(text))
        sender.credentials.note(("secret", text) for text in (*secrets.credentials, *secrets.guesses))
        if not operation.prepare:
            check_content_type({name.lower(): text for name, text in submitted_with}, operation)
        in_urls = UrlCredentials([*sender.base_query, *query], sender.is_trusted)
        shared = self._shared(operation.method, operation.path, operation.chunks and operation.chunks.max_jobs)
        return Endpoint(
            operation,
            secrets,
            dialect,
            self._converter,
            sender,
            self._governor,
            in_urls,
            self._wakes,
            *shared,
        )

    def _endpoint_for_ticket(self, operation: Operation[Any, Any], ticket: Ticket) -> Endpoint:
        """Return the operation's endpoint, or raise if the ticket cannot be followed there."""
        if not isinstance(ticket, Ticket):
            raise TypeError("expected a Ticket; Ticket.from_json() reads one from text")
        endpoint = self._endpoint(operation)
        endpoint.check_ticket(ticket)
        return endpoint

    def _order(
        self,
        operation: Operation[Any, Any],
        policy: Policy | None,
        on_event: Callable[[Event], object] | None,
        journal_options: JournalOptions,
        **more: Any,
    ) -> BatchOptions:
        endpoint = self._endpoint(operation)
        if journal_options.idempotency_key is not None and not endpoint.takes_key:
            raise ConfigError(
                "the operation has no place for an idempotency key; "
                "give it idempotency_header or idempotency_field, or put {idempotency_key} in its path"
            )
        if journal_options.idempotency_key is not None and operation.chunks and "max_in_flight" in more:
            raise ConfigError("a chunk has one idempotency key for all its items, so it has no place for an item's own")
        if isinstance(journal_options.journal, Journal) and journal_options.label:
            raise ConfigError("an open journal is one run, so give the label to open_journal")
        return BatchOptions(
            endpoint=endpoint,
            policy=overridden(self._policy, policy),
            hooks=self._hooks + _hooks(on_event),
            around_job=self._around_job,
            journal_options=journal_options,
            **more,
        )

    async def _ask(self, endpoint: Endpoint, policy: Policy | None, call: Call, read: Callable[[Reply], T]) -> T:
        call_queue = self._governor.open_call_queue(endpoint.throttle, lambda _: None)
        requests = Requests(CallContext(endpoint, overridden(self._policy, policy), call_queue))
        try:
            with requests.deadline.scope:
                return read(await requests.ask(call))
            raise GaveUp(f"gave up after {requests.deadline.exceeded}")
        except Error as error:
            masked = requests.masked(error)
        raise masked  # Inside the handler, it would keep the unmasked error as its context.


@contextlib.asynccontextmanager
async def open_client(
    base_url: str | httpx.URL,
    *,
    dialect: Dialect | None = None,
    policy: Policy | None = None,
    max_requests: int = 50,
    rate: float | None = None,
    converter: cattrs.Converter | None = None,
    on_event: Callable[[Event], object] | None = None,
    around_job: AroundJob | None = None,
    trusted_origins: Iterable[str] = (),
    max_reply_bytes: int = MAX_REPLY_BYTES,
    auth: httpx.Auth | tuple[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    cookies: httpx.Cookies | dict[str, str] | None = None,
    event_hooks: Mapping[str, list[Callable[..., Any]]] | None = None,
    verify: ssl.SSLContext | bool = True,
    proxy: str | httpx.URL | httpx.Proxy | None = None,
    transport: httpx.AsyncBaseTransport | None = None,
) -> AsyncIterator[Client]:
    """Open a `Client` with connections of its own, which are closed when the block ends.

    :param base_url: The service's URL. Each operation's path is below it.
    :param dialect: The service's polling protocol. The default is `~trio_tasks.dialects.Tasks`.
    :param policy: The limits on each job. A call's own policy overrides the fields that it states.
    :param max_requests: The most requests at once, over all calls.
    :param rate: The most requests per second, over all calls.
    :param converter: Your own cattrs converter; see `make_converter`.
    :param on_event: A quick, synchronous function that is given each `Event`.
    :param around_job: Given a `JobInfo`, it returns a context manager, which is entered in the job's own task before
        its first request and left once its items have their outcomes.
    :param trusted_origins: Origins besides the base URL's that may be sent your credentials, cookies and headers.
    :param max_reply_bytes: The largest reply to read, before and after decompression.
    :param auth: A `BearerToken`, `ClientCredentials` or any ``httpx.Auth``, or a user name and a password.
    :param headers: Sent with every request to a trusted origin.
    :param cookies: The same for cookies.
    :param event_hooks: httpx's hooks, which see every request and reply.
    :param verify: The TLS context that has the certificates to trust, and yours. False trusts any server.
    :param proxy: A proxy for every request. By default the environment's ``HTTPS_PROXY`` and the like apply.
    :param transport: An httpx transport that makes the requests, such as a fake service. It cannot go with ``proxy``.
    """
    require_trio()
    async with make_httpx_client(
        base_url,
        auth=auth,
        headers=headers,
        cookies=cookies,
        event_hooks=event_hooks,
        verify=verify,
        proxy=proxy,
        transport=transport,
    ) as http:
        yield Client(
            http,
            dialect=dialect,
            policy=policy,
            max_requests=max_requests,
            rate=rate,
            converter=converter,
            on_event=on_event,
            around_job=around_job,
            trusted_origins=trusted_origins,
            max_reply_bytes=max_reply_bytes,
        )
