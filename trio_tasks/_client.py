"""`Client` and `open_client`, the entry points of the SDK.

Most methods only gather their arguments into a `BatchOptions` and hand that to the engine, which runs even a single
item as a batch of one.
"""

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
from typing import Any, TypeAlias, TypeVar, overload

import cattrs
import httpx
import trio

from ._engine.batch import Batch, BatchOptions, open_batch
from ._engine.cancel_all import Cancellation, cancel_all
from ._engine.durations import JobDurations
from ._engine.endpoint import Endpoint, FindingsCache, target_of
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
from ._model.operation import Operation, check_content_type, with_idempotency_placeholder
from ._model.policy import Policy, merge_policies
from ._model.reply import Reply
from ._model.secret_names import is_among
from ._model.settings import as_tuple, require_positive
from ._model.ticket import Ticket
from ._model.types.conversion import STRICT, require_hooks, with_class_methods
from ._secrets.operation import OperationSecrets
from ._trio_run import OwningRun, require_trio
from .dialects import Call, Dialect, Tasks

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")
A = TypeVar("A", bound=Amendment)
#: The types that a caller may use for an idempotency key.
OwnKey: TypeAlias = str | int | uuid.UUID
MAX_REPLY_BYTES = 16 * 1024 * 1024
_OPERATIONS_CACHED = 256
_CHUNKS_CACHED = 4


def _hook_list(on_event: Callable[[Event], object] | None) -> list[Callable[[Event], object]]:
    """Check an ``on_event`` argument, and return it as a list of zero or one hooks."""
    if inspect.iscoroutinefunction(on_event):
        raise TypeError("on_event must be a synchronous function")
    return [on_event] if on_event else []


def _new_shared_state(
    method: str, path: str, max_jobs: int | None
) -> tuple[Throttle, JobDurations, FindingsCache, JobLimiter | None]:
    """Create the state that all of a client's calls to one operation share. It fills the last fields of `Endpoint`.

    The client calls this through an LRU cache. ``method`` and ``path`` are only there as part of the cache's key.
    """
    findings_cache: FindingsCache = functools.lru_cache(_CHUNKS_CACHED)(lambda _: (trio.Lock(), []))
    job_limiter = JobLimiter(max_jobs) if max_jobs else None
    return Throttle(), JobDurations(), findings_cache, job_limiter


def _credential_candidates(header_value: str) -> list[str]:
    """Return the pieces of a header's value that could be a fixed credential.

    A plain value is returned whole. In a template such as ``Bearer {token}``, only literal runs of eight characters or
    more count, since a short word such as ``Bearer`` is not a secret.
    """
    if not templates.is_header_template(header_value):
        return [header_value]
    literal_text = re.sub(r"\{[^{}]*\}", " ", header_value)
    return re.findall(r"[\w+/.=-]{8,}", literal_text)


def _checked_dialect(dialect: Dialect) -> Dialect:
    """Return the dialect, or raise `TypeError` for anything else, such as the class ``Azure`` without its ``()``."""
    if not isinstance(dialect, Dialect):
        raise TypeError(f"dialect must be an instance such as trio_tasks.dialects.Azure(), not {dialect!r}")
    return dialect


def _constant_key(idempotency_key: OwnKey | None, item: object) -> Key:
    """Turn the ``idempotency_key`` of `Client.run` or `Client.submit` into the function that a batch expects.

    `Client.map` takes a field's name or a function under the same parameter name, so it is easy to pass one here by
    mistake. We refuse both: a name such as ``"order_id"`` would be sent as the idempotency key of every item.
    """
    if idempotency_key is None:
        return None
    if not isinstance(idempotency_key, OwnKey):
        raise TypeError(f"idempotency_key must be a string, an int or a UUID, not {type(idempotency_key).__name__}")
    text = str(idempotency_key)
    names_a_field = text in item if isinstance(item, Mapping) else hasattr(item, text)
    if not text or names_a_field:
        raise ConfigError(f"idempotency_key must be the key itself, such as an order's id, and not {text!r}")
    return lambda _: idempotency_key


class Client:
    """Runs jobs on one service, using an ``httpx.AsyncClient`` that you own.

    Most programs should get a client from `open_client`. Create one directly if you already have an httpx client: its
    base URL, auth, headers, cookies and event hooks all apply.

    A client starts no background tasks. Every job runs inside the call that asked for it, so your cancel scopes apply
    to it. A client belongs to the ``trio.run`` that first uses it, and raises `RuntimeError` in any other.

    :param http: The httpx client. You are responsible for closing it.
    :param dialect: The polling protocol that the service speaks. The default is `~trio_tasks.dialects.Tasks`.
    :param policy: The default limits on each job, such as its deadline. A call can override them, field by field, with
        a policy of its own.
    :param max_requests: The maximum number of requests in progress at once, across all calls.
    :param rate: The maximum number of requests per second, across all calls.
    :param converter: Your own cattrs converter, for turning items into JSON and JSON into results. See
        `make_converter`.
    :param on_event: A function that is called with each `Event`. It must be synchronous, and should return quickly.
    :param around_job: A function that takes a `JobInfo` and returns a context manager, such as a tracing span. The
        context manager is entered in the job's own task before the job's first request, and exited once the job's items
        have their outcomes.
    :param trusted_origins: Origins, besides that of the base URL, to which your credentials, cookies and headers may be
        sent.
    :param max_reply_bytes: The size of the largest reply to read. The limit applies both before and after
        decompression.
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
        self._hooks = _hook_list(on_event)
        self._around_job = around_job
        self._wakes = Wakes()
        require_httpx(http=http, transport=getattr(http, "_transport", None))
        self._run = OwningRun("client")
        self._policy = policy or Policy()
        self._sender = Sender(http, as_tuple(trusted_origins), max_reply_bytes)
        self._governor = Governor(max_requests, rate)
        self._dialect = _checked_dialect(dialect or Tasks())
        self._converter = with_class_methods(converter.copy()) if converter else STRICT
        self._shared_state = functools.lru_cache(_OPERATIONS_CACHED)(_new_shared_state)
        # Checking that the converter can build a result type walks the whole type, so do it once for each type.
        self._require_hooks = functools.lru_cache(_OPERATIONS_CACHED)(functools.partial(require_hooks, self._converter))

    @property
    def policy(self) -> Policy:
        """The limits that apply to each job, unless a call overrides them."""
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
        """Submit one job, wait for it to finish, and return its result.

        If there is no result, this raises an error that says where the job stands: `JobFailed` if it was refused or
        failed, `JobPending` if the service accepted it and we have no result yet, `JobNotSent` if the service never
        acted on it, or `JobUnknown` if we cannot tell whether it did.

        If this call is cancelled, the job keeps running at the service unless the policy has ``cancel_remote``. A
        warning is logged, and ``on_event`` receives the job's ticket so that you can `wait` for it later.

        :param operation: The endpoint that starts the job.
        :param item: The item to send. Omit it only if the operation takes no input.
        :param idempotency_key: Your own idempotency key for this piece of work, such as an order's id. A service that
            honours it does the work only once, even if this call is repeated from another process. The operation must
            say where to send it, for example with ``idempotency_header``.
        :param journal: A path, or an open `Journal`, which other calls may be using too. The item is recorded there, so
            that repeating this call returns the first call's result instead of sending the item again.
        :param key: What identifies an item in the journal: the name of one of its fields, or a function that takes the
            item. The default is the item's ``idempotency_key`` if you give one, and otherwise a digest of its content.
            It has no effect without a journal.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param retry_failed: If true, an item that the journal has as failed is sent again even if it has not changed.
        :param resend_unknown: If true, an item is sent again when an earlier call could not tell whether the service
            had acted on it. The work may then be done twice.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=_constant_key(idempotency_key, item),
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
        )
        options = self._batch_options(operation, policy, on_event, journal_options)
        result: Out = await run_one(options, item)
        return result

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
        """Submit one job, and return its ticket as soon as the service has accepted it.

        Pass the ticket to `wait`, `status` or `cancel`, in this process or another. Errors and cancellation are the
        same as for `run`.

        :param operation: The endpoint that starts the job.
        :param item: The item to send. Omit it only if the operation takes no input.
        :param idempotency_key: Your own idempotency key for this piece of work, such as an order's id. A service that
            honours it does the work only once, even if this call is repeated from another process. The operation must
            say where to send it, for example with ``idempotency_header``.
        :param journal: A path, or an open `Journal`, which other calls may be using too. The job is recorded on disk
            before this call returns, so `resume` can collect it after a crash. Repeating this call returns a ticket for
            the same job.
        :param key: What identifies an item in the journal: the name of one of its fields, or a function that takes the
            item. The default is the item's ``idempotency_key`` if you give one, and otherwise a digest of its content.
            It has no effect without a journal.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param retry_failed: If true, an item that the journal has as failed is sent again even if it has not changed.
        :param resend_unknown: If true, an item is sent again when an earlier call could not tell whether the service
            had acted on it. The work may then be done twice.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        """
        journal_options = JournalOptions(
            journal=journal,
            key=key,
            idempotency_key=_constant_key(idempotency_key, item),
            retry_failed=retry_failed,
            resend_unknown=resend_unknown,
            callers=callers,
        )
        options = self._batch_options(operation, policy, on_event, journal_options, goal="ticket")
        return await submit_one(options, item)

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
        """Wait for a job that has already been submitted, by any process, and return its result.

        Errors are the same as for `run`.

        :param operation: The operation with which the job was submitted.
        :param ticket: The job's ticket, from `submit`, a `Pending` outcome or `Ticket.from_json`.
        :param item: The item with which the job was submitted. It is never sent. If you pass it, its secrets are masked
            in what the service says, and the operation's ``retrieve`` receives it as ``job.item``.
        :param journal: The journal in which the job is recorded, as a path or an open `Journal`. The job's outcome is
            stored there. If the journal already has the outcome, that is used without asking the service.
        :param key: The same as for `submit`. A ticket from a call with a journal already holds its key. Only a ticket
            from a call without one needs ``key`` and ``item``.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        """
        self._endpoint_for_ticket(operation, ticket)
        uses_tickets_key = ticket.journal_key is not None and (item is None or key is None)
        if journal is not None and item is None and not uses_tickets_key:
            raise ConfigError(
                "this ticket did not come from a call with a journal, so pass its item too; "
                "or use resume, which collects all of the journal's jobs"
            )
        journal_options = JournalOptions(journal=journal, key=key, callers=callers, takes_any_key=uses_tickets_key)
        options = self._batch_options(operation, policy, on_event, journal_options, ticket=ticket)
        result: Out = await run_one(options, item)
        return result

    async def status(
        self, operation: Operation[In, Out], ticket: Ticket[Out], *, policy: Policy | None = None
    ) -> Status:
        """Poll a job once, and return its `Status`.

        If the poll fails, this raises its `Error` and does not retry.

        :param operation: The operation with which the job was submitted.
        :param ticket: The job's ticket.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        """
        endpoint = self._endpoint_for_ticket(operation, ticket)
        dialect = endpoint.dialect
        ending = ticket.ending
        # A ticket's ``ending`` is its copy of the job's final reply. If that reply only gave a link and never said
        # "finished", the job may still be running: the link could lead to a status page or a login page instead of the
        # result. We then have to fetch the link to find out.
        unconfirmed_link = ending.link if ending and not ending.is_confirmed else None
        if ending and not unconfirmed_link:
            await trio.lowlevel.checkpoint()
            if ending.failure:
                return Status("failed", message=ending.failure[0])
            return Status("succeeded", progress=1.0)

        def read(reply: Reply) -> Status:
            if not unconfirmed_link:
                step = dialect.read(ticket, reply)
            elif reply.ok and not reply.is_web_page:
                step = dialect.confirm(reply)
            else:
                raise reply.unexpected("the result")
            return status_of(step, self.mask(operation).with_secrets_of_reply(reply.data))

        call = Call("GET", unconfirmed_link) if unconfirmed_link else dialect.poll(ticket)
        return await self._request_once(endpoint, policy, call, read)

    async def cancel(self, operation: Operation[In, Out], ticket: Ticket[Out], *, policy: Policy | None = None) -> None:
        """Ask the service to cancel a job.

        The job may succeed anyway, so use `wait` to find out how it ended. This raises `Unsupported` if the dialect has
        no way to cancel a job, or if the job finished as soon as it was submitted.

        :param operation: The operation with which the job was submitted.
        :param ticket: The job's ticket.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        """
        endpoint = self._endpoint_for_ticket(operation, ticket)
        if not ticket.url:
            raise Unsupported("the job finished when it was submitted, so there is nothing to cancel")
        await self._request_once(endpoint, policy, endpoint.dialect.cancel(ticket), Reply.raise_for_status)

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
        """Run a job for each item, concurrently, and return the results in input order.

        One item's failure does not stop the others. If any item has not succeeded by the end, this raises
        `BatchIncomplete`, which holds every item's outcome. Cancellation is the same as for `run`.

        All the items and results are held in memory. Use `map` to stream them instead.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable of items. It is read to its end before anything is sent.
        :param max_in_flight: The maximum number of jobs in progress at once.
        :param idempotency_key: Where to get your own idempotency key for each item: the name of one of its fields, or a
            function that takes the item. The operation must say where to send it, for example with
            ``idempotency_header``.
        :param journal: A path, or an open `Journal`, which other calls may be using too. Every item is recorded there,
            so that repeating this call after a crash resumes the work. If two items have the same key, the second waits
            for the first and is then treated as in a rerun.
        :param key: What identifies an item in the journal: the name of one of its fields, or a function that takes the
            item. The default is the item's ``idempotency_key`` if you give one, and otherwise a digest of its content.
            It has no effect without a journal.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param retry_failed: If true, an item that the journal has as failed is sent again even if it has not changed.
        :param resend_unknown: If true, an item is sent again when an earlier call could not tell whether the service
            had acted on it. The work may then be done twice.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        :param masked_results: The journal stores a result with ``***`` in place of its secrets. If true, such a result
            is returned as it is stored. By default it is fetched from the service again.
        :param wait: If false, do not wait for results: an item is `Pending` as soon as its job is accepted, and a later
            call with the same journal collects it. The number of jobs at the service is then limited only by the
            ``max_jobs`` of the operation's `Chunks`.
        :param label: The name under which the journal records this run. It applies only if ``journal`` is a path;
            give the label of an open journal to `open_journal`.
        :param same_run: If true, and the journal's last run has the same ``label``, continue that run instead of
            starting a new one.
        :param parts: A function that takes an item and returns its `Parts`. The journal stores them with the item, for
            use with `amend`.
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
            same_run=same_run,
            parts=parts,
        )
        goal = "result" if wait else "no waiting"
        options = self._batch_options(
            operation, policy, on_event, journal_options, max_in_flight=max_in_flight, goal=goal
        )
        all_items = [item async for item in items] if isinstance(items, AsyncIterable) else list(items)
        return await run_all(options, all_items)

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
        """Run a job for each item, concurrently, and stream the outcomes as they happen.

        Use this with ``async with``, and iterate over the `Batch` that it gives::

            async with client.map(operation, items) as batch:
                async for outcome in batch:
                    print(outcome)

        An item that fails gives an outcome, not an exception. But if the service is down or the credentials are bad,
        the iteration ends early with `BatchAborted`.

        Leaving the block, by cancellation or otherwise, stops all polling. Jobs keep running at the service unless the
        policy has ``cancel_remote``. Outcomes that you have not received are in `Batch.unreported`.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable of items, such as a list or a memory channel.
        :param max_in_flight: The maximum number of jobs that have been taken from the input and whose outcomes you have
            not yet received. Reading the input pauses at this limit.
        :param idempotency_key: Where to get your own idempotency key for each item: the name of one of its fields, or a
            function that takes the item. The operation must say where to send it, for example with
            ``idempotency_header``.
        :param journal: A path, or an open `Journal`, which other calls may be using too. Every item is recorded there,
            so that repeating this call after a crash resumes the work. If two items have the same key, the second waits
            for the first and is then treated as in a rerun.
        :param key: What identifies an item in the journal: the name of one of its fields, or a function that takes the
            item. The default is the item's ``idempotency_key`` if you give one, and otherwise a digest of its content.
            It has no effect without a journal.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param retry_failed: If true, an item that the journal has as failed is sent again even if it has not changed.
        :param resend_unknown: If true, an item is sent again when an earlier call could not tell whether the service
            had acted on it. The work may then be done twice.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        :param masked_results: The journal stores a result with ``***`` in place of its secrets. If true, such a result
            is returned as it is stored. By default it is fetched from the service again.
        :param wait: If false, do not wait for results: an item is `Pending` as soon as its job is accepted, and a later
            call with the same journal collects it. The number of jobs at the service is then limited only by the
            ``max_jobs`` of the operation's `Chunks`.
        :param label: The name under which the journal records this run. It applies only if ``journal`` is a path;
            give the label of an open journal to `open_journal`.
        :param same_run: If true, and the journal's last run has the same ``label``, continue that run instead of
            starting a new one.
        :param parts: A function that takes an item and returns its `Parts`. The journal stores them with the item, for
            use with `amend`.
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
            same_run=same_run,
            parts=parts,
        )
        goal = "result" if wait else "no waiting"
        options = self._batch_options(
            operation, policy, on_event, journal_options, max_in_flight=max_in_flight, goal=goal
        )
        return open_batch(options, items)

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
        """Collect the unfinished work in a journal, without needing the original items.

        Use this like `map`. The batch has an outcome for each of the operation's journal records that had neither
        succeeded nor failed when the block began. The outcome's ``key`` identifies the record, and its ``item`` is
        None.

        Running jobs are polled until they end. Nothing is submitted, so an item that is `Unknown` or `NotSent` stays
        that way until you pass it to a call such as `map`.

        :param operation: The operation with which the items were sent.
        :param journal: A path, or an open `Journal`, which other calls may be using too. If it has no records for the
            operation, the batch is empty.
        :param max_in_flight: The maximum number of jobs to poll at once.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param on_event: A function that is called with each `Event` of this call, after the client's own ``on_event``.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        """
        journal_options = JournalOptions(journal=journal, callers=callers, takes_any_key=True)
        options = self._batch_options(
            operation, policy, on_event, journal_options, max_in_flight=max_in_flight, resumes=True
        )
        return open_batch(options, ())

    async def cancel_all(
        self,
        operation: Operation[In, Out],
        journal: JournalOrPath,
        *,
        dry_run: bool = False,
        policy: Policy | None = None,
        callers: Callers = "same",
    ) -> list[Cancellation]:
        """Cancel the operation's unfinished jobs in a journal, and return a `Cancellation` for each job.

        Each job is polled first, and is cancelled only if it is still running. Its items stay `Pending`; the next `map`
        or `resume` finds out how they ended. If four jobs end in an error before the service has answered any poll,
        this raises `BatchAborted`.

        If this call is itself cancelled, the journal still shows which jobs it was about to cancel, except for jobs
        that another call is waiting for.

        :param operation: The operation with which the items were sent.
        :param journal: A path, or an open `Journal`.
        :param dry_run: If true, only poll the jobs and report which of them would be cancelled.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        """
        journal_options = JournalOptions(journal=journal, callers=callers, label="cancel", takes_any_key=True)
        return await cancel_all(
            self._endpoint(operation), merge_policies(self._policy, policy), journal_options, dry_run=dry_run
        )

    def wake(self, job: Ticket | str | int) -> None:
        """Poll a job now instead of at its next scheduled time, for example because a webhook says that it has ended.

        Call this from Trio's thread.

        :param job: The job's ticket, or the service's id for the job. If nothing is polling the job yet, the wake-up is
            remembered until something does.
        """
        self._run.check()
        self._wakes.wake(job)

    async def look_up(self, operation: Operation[In, Out], item: In, *, policy: Policy | None = None) -> list[Any]:
        """Run the operation's `Lookup` once for an item, and return the records that the service has, as JSON.

        If the request fails, this raises its `Error` and does not retry.

        :param operation: An operation that has a ``lookup``.
        :param item: The item to look for.
        :param policy: Limits for this call. Each field that you pass to this `Policy` overrides the client's value, and
            the other fields keep the client's.
        """
        endpoint = self._endpoint(operation)
        lookup = operation.lookup
        if lookup is None:
            raise Unsupported("the operation has no lookup")
        call = endpoint.lookup_call([(item, endpoint.fields_of(item))])
        return await self._request_once(endpoint, policy, call, lambda reply: records_in(reply, lookup))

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
        """Change items that the service already has, and record each change in the changed item's journal record.

        Use this like `map`. All the amendments of one item must be next to each other in the input, and they may be
        sent in any order. An amendment that the service refuses with "already exists" counts as done. To decide what
        needs amending, get each item's `Parts` from `preview`.

        If the service answers an amendment immediately, the amendment's ticket does not keep that reply.

        :param operation: The operation that sends an amendment. It must be idempotent, and must not have ``chunks``.
        :param amendments: Any iterable or async iterable of `Amendment` objects.
        :param of: The operation with which the original items were sent.
        :param journal: The journal in which the original items are recorded, as a path or an open `Journal`.
        :param key: The ``key`` with which the original items were sent.
        :param max_in_flight: The maximum number of jobs that have been taken from the input and whose outcomes you have
            not yet received. Reading the input pauses at this limit.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        :param label: The name under which the journal records this run. It applies only if ``journal`` is a path. If
            the journal's last run has the same label, this call continues that run.
        """
        if operation.chunks or not operation.idempotent:
            raise ConfigError("amend needs an operation that is idempotent, and has no chunks")
        amends = self._endpoint(of)
        journal_options = JournalOptions(
            journal=journal, key=key, callers=callers, label=label, same_run=True, amends=amends
        )
        options = self._batch_options(operation, None, None, journal_options, max_in_flight=max_in_flight)
        return open_batch(options, amendments)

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
        """Report what `map` would do with the same arguments, without sending anything or creating the journal.

        Use this with ``async with``, and iterate over what it gives. There is one `Preview` for each item, in input
        order.

        :param operation: The endpoint that starts the jobs.
        :param items: Any iterable or async iterable of items, such as a list or a memory channel.
        :param idempotency_key: Where to get your own idempotency key for each item: the name of one of its fields, or a
            function that takes the item. The operation must say where to send it, for example with
            ``idempotency_header``.
        :param journal: A path, or an open `Journal`. It is only read.
        :param key: What identifies an item in the journal: the name of one of its fields, or a function that takes the
            item. The default is the item's ``idempotency_key`` if you give one, and otherwise a digest of its content.
            It has no effect without a journal.
        :param retry_failed: If true, an item that the journal has as failed is sent again even if it has not changed.
        :param resend_unknown: If true, an item is sent again when an earlier call could not tell whether the service
            had acted on it. The work may then be done twice.
        :param callers: How strictly to check that the journal was written by the same caller. A mismatch raises
            `OtherCaller`. ``"same"`` compares every header and fixed credential. ``"same tenant"`` allows the
            credentials to differ, as they do after you rotate a token. ``"any"`` skips the check.
        :param masked_results: The journal stores a result with ``***`` in place of its secrets. If true, such a result
            is returned as it is stored. By default it is fetched from the service again.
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
        # No batch is run, but building its options refuses the same arguments that `map` would refuse.
        options = self._batch_options(operation, None, None, journal_options, max_in_flight=1)
        return open_previews(options.endpoint, journal_options, items)

    def journal_in(self, folder: str | os.PathLike[str], operation: Operation[Any, Any]) -> Path:
        """Return a path for a journal in a folder.

        The name is derived from the service and the operation, so each pair gets its own file.

        :param folder: The folder that holds the journal, or is going to.
        :param operation: The operation that the journal is for.
        """
        secrets = OperationSecrets(operation, self._sender.base_query)
        target = target_of(self._sender, operation.dialect or self._dialect, operation, secrets)
        return find_in(Path(folder), target)

    def mask(self, operation: Operation[Any, Any]) -> Mask:
        """Return a `Mask` that hides the operation's secret fields and this client's credentials, for use in your own
        output.

        :param operation: The operation whose ``secrets`` are to be hidden.
        """
        return Mask(OperationSecrets(operation).hidden, self._sender.credentials.values())

    def _endpoint(self, operation: Operation[Any, Any]) -> Endpoint:
        """Check that this client can run the operation, and bind the two together in an `Endpoint`."""
        require_trio()
        self._run.check()
        if not isinstance(operation, Operation):
            raise TypeError(f"the first argument must be an Operation, not {type(operation).__name__}")
        sender = self._sender
        operation = with_idempotency_placeholder(operation)
        secrets = OperationSecrets(operation, sender.base_query)
        result_type: Any = operation.returns
        # Check now that the converter can build the result type from JSON. It never has to if the operation has its own
        # ``retrieve`` function, which returns the finished result. The exception is a chunk (a job with many items),
        # for which ``retrieve`` returns JSON.
        if result_type is not None and (operation.chunks or not operation.retrieve):
            self._require_hooks(result_type)
        dialect = _checked_dialect(operation.dialect or self._dialect)
        added_headers = {**dialect.submit_headers, **operation.headers}
        headers = [*sender.client.headers.items(), *added_headers.items()]

        # Tell the sender about every fixed credential, so that it is masked if the service echoes it. `note` keeps only
        # values whose names look secret, so we pass the name "secret" with a value that we know must be hidden.
        for name, value in *headers, *dialect.other_headers:
            label = "secret" if is_among(name, secrets.names.in_headers) else name
            sender.credentials.note((label, candidate) for candidate in _credential_candidates(value))
        sender.credentials.note(("secret", value) for value in (*secrets.credentials, *secrets.guesses))

        if not operation.prepare:
            check_content_type({name.lower(): value for name, value in headers}, operation)
        url_credentials = UrlCredentials(secrets.fixed_query, sender.is_trusted)
        max_jobs = operation.chunks.max_jobs if operation.chunks else None
        shared_state = self._shared_state(operation.method, operation.path, max_jobs)
        return Endpoint(
            operation,
            secrets,
            dialect,
            self._converter,
            sender,
            self._governor,
            url_credentials,
            self._wakes,
            *shared_state,
        )

    def _endpoint_for_ticket(self, operation: Operation[Any, Any], ticket: Ticket) -> Endpoint:
        """Return the operation's endpoint, or raise if ``ticket`` is not a ticket that the endpoint can poll."""
        if not isinstance(ticket, Ticket):
            raise TypeError("expected a Ticket; Ticket.from_json() reads one from text")
        endpoint = self._endpoint(operation)
        endpoint.check_ticket(ticket)
        return endpoint

    def _batch_options(
        self,
        operation: Operation[Any, Any],
        policy: Policy | None,
        on_event: Callable[[Event], object] | None,
        journal_options: JournalOptions,
        **other_fields: Any,
    ) -> BatchOptions:
        """Check a call's arguments, and combine them with the client's own settings.

        ``other_fields`` are passed on to `BatchOptions`. Only calls that take many items pass ``max_in_flight``.
        """
        endpoint = self._endpoint(operation)
        if journal_options.idempotency_key is not None:
            if not endpoint.takes_key:
                raise ConfigError(
                    "the operation has no place for an idempotency key; "
                    "give it idempotency_header or idempotency_field, or put {idempotency_key} in its path"
                )
            if operation.chunks and "max_in_flight" in other_fields:
                raise ConfigError(
                    "a chunk has one idempotency key for all its items, so it has no place for an item's own"
                )
        if isinstance(journal_options.journal, Journal) and journal_options.label:
            raise ConfigError("an open journal is one run, so give the label to open_journal")
        return BatchOptions(
            endpoint=endpoint,
            policy=merge_policies(self._policy, policy),
            hooks=self._hooks + _hook_list(on_event),
            around_job=self._around_job,
            journal_options=journal_options,
            **other_fields,
        )

    async def _request_once(
        self, endpoint: Endpoint, policy: Policy | None, call: Call, read: Callable[[Reply], T]
    ) -> T:
        """Make one request outside any batch, and return ``read(reply)``. Secrets are masked in any `Error`."""
        call_queue = self._governor.open_call_queue(endpoint.throttle, lambda _: None)
        requests = Requests(CallContext(endpoint, merge_policies(self._policy, policy), call_queue))
        try:
            with requests.deadline.scope:
                return read(await requests.ask(call))
            raise GaveUp(f"gave up after {requests.deadline.exceeded}")
        except Error as error:
            masked = requests.masked(error)
        # Raise outside the ``except`` block, or the unmasked error would be kept as the masked one's ``__context__``.
        raise masked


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
    """Open a `Client` for a service. Use this with ``async with``.

    The client has its own connections, which are closed when the block ends.

    :param base_url: The service's URL. Each operation's path is appended to it.
    :param dialect: The polling protocol that the service speaks. The default is `~trio_tasks.dialects.Tasks`.
    :param policy: The default limits on each job, such as its deadline. A call can override them, field by field, with
        a policy of its own.
    :param max_requests: The maximum number of requests in progress at once, across all calls.
    :param rate: The maximum number of requests per second, across all calls.
    :param converter: Your own cattrs converter, for turning items into JSON and JSON into results. See
        `make_converter`.
    :param on_event: A function that is called with each `Event`. It must be synchronous, and should return quickly.
    :param around_job: A function that takes a `JobInfo` and returns a context manager, such as a tracing span. The
        context manager is entered in the job's own task before the job's first request, and exited once the job's items
        have their outcomes.
    :param trusted_origins: Origins, besides that of the base URL, to which your credentials, cookies and headers may be
        sent.
    :param max_reply_bytes: The size of the largest reply to read. The limit applies both before and after
        decompression.
    :param auth: How to authenticate: a `BearerToken`, `ClientCredentials` or any other ``httpx.Auth``, or a tuple of a
        user name and a password.
    :param headers: Headers to send with every request to a trusted origin.
    :param cookies: Cookies to send with every request to a trusted origin.
    :param event_hooks: httpx event hooks, which see every request and reply.
    :param verify: A TLS context with the certificates to trust and, if you need one, your client certificate. False
        turns off verification of the server.
    :param proxy: A proxy for every request. By default, environment variables such as ``HTTPS_PROXY`` apply.
    :param transport: An httpx transport to make the requests with, such as a fake service in a test. It cannot be
        combined with ``proxy``.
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
