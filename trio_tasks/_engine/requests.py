"""One job's requests: each in its turn, reported to the governor, and tried again within the job's deadline."""

from __future__ import annotations

import contextlib
import math
import urllib.request
from collections.abc import Awaitable
from typing import Any

import httpx
import trio

from .._http.backends import HttpxIncoming
from .._http.bodies import Content, encode_json, opened
from .._http.downloads import Download
from .._http.evidence import Evidence, Fact, NeverLeft, NoAnswer
from .._http.sender import CLOSED
from .._lifecycle import verdicts
from .._limits import classify, tuning
from .._limits.announced import announced_by
from .._limits.deadline import Deadline
from .._limits.governor import Answer, CallQueue, too_long_to_wait
from .._limits.permits import CLEAR, DEALT_WITH, Feedback, Kind, Permit, backoff
from .._model.body import Body
from .._model.errors import BadLink, Busy, Error, QuotaSpent, TooLarge, WouldMissDeadline, recast, reworded
from .._model.masking import Mask
from .._model.policy import Policy
from .._model.reply import Reply
from .._model.ticket import Ticket
from ..dialects import Call, Step
from .endpoint import Endpoint

_KEEPS_THE_METHOD = (307, 308)
_REDIRECTS = (301, 302, *_KEEPS_THE_METHOD)


class CallContext:
    """What the requests of one call have in common."""

    def __init__(self, endpoint: Endpoint, policy: Policy, call_queue: CallQueue) -> None:
        self.endpoint, self.policy, self.call_queue = endpoint, policy, call_queue
        self.governor = endpoint.governor
        self.throttle = endpoint.throttle
        self.health = endpoint.throttle.health
        #: A request that is harmless, to find out whether the service is there. A poll of a job that has ended is best.
        self.probe = endpoint.first_probe()


class Requests:
    def __init__(self, context: CallContext) -> None:
        self.context, self.policy = context, context.policy
        self.deadline = Deadline(context.policy.give_up_after)
        #: The error of the last request, if it went wrong. It is named if the deadline passes.
        self.symptom: Error | None = None
        #: The seconds that the last good reply asked us to wait.
        self.retry_after = 0.0
        #: The JSON of the last reply. A message that is made from it may hold secrets that we never sent.
        self.heard: Any = None
        #: When the first of the failures in a row came, and when the last request that was served began.
        self.troubled_since, self.served_from = math.inf, -math.inf
        self.last_feedback: Feedback | None = None
        self._troubling: Any = None
        self._failures = 0
        self._job_permit_at: Permit | None = None
        self._is_believable = False
        self._refused_since: float | None = None

    async def ask(
        self,
        call: Call,
        kind: Kind = Kind.FINISH,
        *,
        follow_303: bool = False,
        body: Body | None = None,
        into: Download | None = None,
    ) -> Reply:
        """Make a request that is harmless to repeat, once. Raise an `Error` if no reply comes, or a busy one."""
        if call.url[:5].lower() == "data:":
            return await _read_data_link(call.url, into)
        context, sender = self.context, self.context.endpoint.sender
        permit = Permit(kind, is_retry=self._failures > 0, is_download=into is not None)
        permit.is_elsewhere = not (call.url.startswith(sender.base_url) or sender.is_trusted(call.url))
        follow: tuple[int, ...] = _KEEPS_THE_METHOD
        if call.method == "GET":
            follow = (303, *_REDIRECTS) if follow_303 else _REDIRECTS
        await self._take(permit)
        try:
            evidence = Evidence(self.policy.request_timeout)
            json = None if call.json is None else Content(encode_json(call.json))
            with contextlib.nullcontext(json) if body is None else opened(body) as content:
                fact = await sender.send(
                    evidence,
                    call.method,
                    context.endpoint.url_credentials.restored(call.url),
                    content=content,
                    headers=call.headers,
                    follow=follow,
                    into=into,
                    is_upload=body is not None,
                    is_public=call.is_public,
                )
            feedback, error = self.judge(fact)
            if isinstance(error, TooLarge):
                feedback = Feedback.SERVED
            self.report(permit, evidence, fact, feedback, None if feedback in DEALT_WITH else error)
        finally:
            context.governor.release(permit, context.throttle)
        if error and (feedback is Feedback.BUSY or not isinstance(fact, Reply)):
            raise error
        assert isinstance(fact, Reply)
        if fact.status == 401 and permit.is_elsewhere and kind is Kind.FINISH:
            refusal, host = fact.error(), httpx.URL(call.url).netloc.decode()
            advice = f"{host} got no credentials, since it is not among the trusted origins"
            raise reworded(refusal, f"{refusal.message}; {advice}")
        return fact

    async def poll(self, ticket: Ticket) -> tuple[Step, Reply]:
        """Ask about a job once, outside its schedule."""
        dialect = self.context.endpoint.dialect
        reply = await self.ask(dialect.poll(ticket), Kind.POLL)
        return dialect.read(ticket, reply), reply

    async def wait_to_submit(self, permit: Permit) -> None:
        """Wait for the governor's leave, probing the service if it asks for that. The caller must release the turn."""
        while await self._take(permit) == "probe":
            await self.probe()

    def _take(self, permit: Permit) -> Awaitable[Answer]:
        if self.context.endpoint.sender.client.is_closed:
            raise WouldMissDeadline(CLOSED)
        return self.context.governor.acquire(permit, self.context.call_queue, self.deadline)

    async def probe(self) -> None:
        """Let the governor see how the service answers a request that is about no item."""
        requests = Requests(self.context)
        requests._failures = 1  # So that it does not count as one more job's trouble.
        with contextlib.suppress(Error), requests.deadline.scope:
            await requests.ask(self.context.probe)

    def job_started(self, permit: Permit) -> None:
        """Keep the submission's place in the limit on jobs, until `job_left`."""
        permit.has_a_job, self._job_permit_at = True, permit

    def job_left(self, *, has_ended: bool) -> None:
        permit, self._job_permit_at = self._job_permit_at, None
        if permit or has_ended:
            self.context.throttle.job_left(permit, trio.current_time(), has_ended=has_ended)
            self.context.governor.dispatch()

    def mask(self, mask: Mask) -> Mask:
        """Extend a mask to the replies that this job's messages may have been made from."""
        return mask.hearing(self.heard).hearing(self._troubling)

    def masked(self, error: Error) -> Error:
        """Return a copy of an error that is fit to be shown, where the requests were about no item in particular."""
        return self.mask(self.context.endpoint.mask()).error(error)

    def judge(self, fact: Fact) -> tuple[Feedback, Error | None]:
        """Say what the end of a request shows about the service, and what went wrong if it was not served."""
        if isinstance(fact, NoAnswer):
            return Feedback.DOUBT, fact.error
        if isinstance(fact, NeverLeft):  # A token's endpoint may be too busy for a request to leave.
            return Feedback.BUSY if isinstance(fact.error, Busy) else Feedback.UNREACHABLE, fact.error
        self.heard = fact.data
        try:
            self.context.endpoint.check_busy(fact)
        except (Busy, QuotaSpent) as busy:
            return Feedback.BUSY, busy.with_traceback(None)
        if fact.status == 403 and self.context.health.limits_with_403:
            return Feedback.BUSY, recast(fact.error(), Busy)
        feedback = classify.feedback_of(fact)
        return feedback, None if feedback is Feedback.SERVED else fact.error()

    def report(self, permit: Permit, evidence: Evidence, fact: Fact, feedback: Feedback, error: Error | None) -> None:
        """Say what a request showed, as soon as that is known."""
        self.last_feedback, throttle, governor = feedback, self.context.throttle, self.context.governor
        if feedback is Feedback.SERVED:
            self.served_from = permit.began
        if not permit.is_submission:
            permit.is_blamed = self._failures > 1 and throttle.health.served_from >= self.troubled_since
        governor.has_answered = governor.has_answered or feedback in CLEAR
        if feedback is Feedback.UNREACHABLE and governor.has_answered:
            throttle.health.breaker.has_answered = True
        # Other calls may be shown the error. A submission's is masked already; a query's may echo a secret.
        shown = self.context.endpoint.mask().error(error) if error else None
        if shown and not permit.is_submission and shown.status:
            shown = type(shown)("the service turned a request away", status=shown.status, retry_after=shown.retry_after)
        news = announced_by(fact) if isinstance(fact, Reply) else None
        throttle.learn(permit, feedback, shown, news, evidence.latency, trio.current_time())

    def went_well(self, reply: Reply) -> None:
        self.start_afresh()
        self.retry_after = reply.retry_after or 0.0

    def start_afresh(self) -> None:
        self.symptom, self._troubling, self._failures, self._refused_since = None, None, 0, None
        self.troubled_since = math.inf

    def delay_after(self, error: Error) -> float:
        """Note a request that went wrong, and return how long to wait before asking for another turn.

        Raise `WouldMissDeadline` if the service asks for a wait that ends after the deadline.
        """
        self.symptom, self._troubling = error.with_traceback(None), self.heard
        self._failures += 1
        self.troubled_since = min(self.troubled_since, trio.current_time())
        stated = error.retry_after if isinstance(error, Busy) else None
        if stated and self.context.call_queue.excuses(stated):
            self.deadline.extend(self.deadline.ends + stated)
        elif stated and stated > self.deadline.limit:
            raise recast(error, WouldMissDeadline, too_long_to_wait(error, stated))
        self.deadline.keep_to_time()
        return max(stated, 0.05) if stated else max(error.retry_after or 0, backoff(self._failures))

    async def delay_after_query(self, error: Error) -> float | None:
        """The same for a poll, a fetch or a lookup. Return None if it is not worth another try."""
        match verdicts.of_query(error):
            case verdicts.Query.RETRY:
                return self.delay_after(error)
            case verdicts.Query.RETRY_BRIEFLY:
                if self._refused_since is None:
                    self._refused_since, self._is_believable = trio.current_time(), False
                elif self._is_believed(trio.current_time() - self._refused_since):
                    return None
                if self.last_feedback is Feedback.NO_ROUTE and not self._is_believable:
                    await self._try_a_canary(self._refused_since)
                return min(self.delay_after(error), max(self.policy.patience / 2, 0.05))
            case verdicts.Query.GIVE_UP:
                return None

    def _is_believed(self, seconds: float) -> bool:
        """A 404 from something in between says nothing of the job, unless other requests get through meanwhile."""
        throttle = self.context.throttle
        if self.last_feedback is Feedback.NO_ROUTE and throttle.health.breaker.has_answered and not self._is_believable:
            return not throttle.health.has_no_routes and seconds >= max(self.policy.patience, tuning.LONG_PATIENCE)
        return seconds >= self.policy.patience

    async def _try_a_canary(self, since: float) -> None:
        throttle = self.context.throttle
        if throttle.health.breaker.has_answered and throttle.health.reaching.through_at < since:
            await self.probe()
        self._is_believable = throttle.health.reaching.through_at >= since


async def _read_data_link(url: str, into: Download | None) -> Reply:
    """Such a link holds its content itself."""
    await trio.lowlevel.checkpoint()
    try:
        with urllib.request.DataHandler().data_open(urllib.request.Request(url.replace("#", "%23"))) as link:
            content, headers = link.read(), {"content-type": link.headers["content-type"]}
    except ValueError:
        raise BadLink("the service gave a data: link that cannot be decoded") from None
    headers["content-disposition"] = "attachment"  # Nothing in between can have put a notice in its place.
    if into:
        await into.receive(HttpxIncoming(httpx.Response(200, content=content)), {}, lambda: None)
    return Reply(200, headers, content, url="data:")
