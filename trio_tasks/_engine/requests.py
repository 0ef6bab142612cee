"""Making the requests of one job.

Each request waits for a permit from the governor, and afterwards reports to the governor how the service answered.
This module also tracks the job's consecutive failures, and decides how long to wait before a retry.
"""

from __future__ import annotations

import contextlib
import math
import urllib.request
from collections.abc import Awaitable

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
from .._limits.permits import CLEAR, PROCESSED, Feedback, Kind, Permit, backoff
from .._model.body import Body
from .._model.errors import BadLink, Busy, Error, QuotaSpent, TooLarge, WouldMissDeadline, recast, reworded
from .._model.masking import Mask
from .._model.policy import Policy
from .._model.reply import Reply
from .._model.ticket import Ticket
from ..dialects import Call, Step
from .endpoint import Endpoint

#: A request other than a GET follows only these redirects, because the others would turn it into a GET.
_METHOD_PRESERVING_REDIRECTS = (307, 308)
_GET_REDIRECTS = (301, 302, *_METHOD_PRESERVING_REDIRECTS)


class CallContext:
    """What all the requests of one client call, such as one `Client.map`, have in common."""

    def __init__(self, endpoint: Endpoint, policy: Policy, call_queue: CallQueue) -> None:
        self.endpoint = endpoint
        self.policy = policy
        self.call_queue = call_queue
        self.governor = endpoint.governor
        self.throttle = endpoint.throttle
        self.health = endpoint.throttle.health
        #: A harmless request that tests whether the service is up. Once a job has ended, this is that job's poll.
        self.probe = endpoint.first_probe()


class Requests:
    """Makes one job's requests, and holds the job's deadline and its current run of consecutive failures."""

    def __init__(self, context: CallContext) -> None:
        self.context = context
        self.policy = context.policy
        self.deadline = Deadline(context.policy.give_up_after)
        #: The error of the last request, if it failed. If the deadline passes, the outcome quotes this error.
        self.last_error: Error | None = None
        #: What the last request showed about the service.
        self.last_feedback: Feedback | None = None
        #: The JSON of the last reply. It is kept for masking, because a message may quote secrets from that reply.
        self.last_body: object = None
        #: The seconds that the last successful reply asked us to wait.
        self.retry_after = 0.0
        #: When the current run of consecutive failures began, or infinity if there is none.
        self.failing_since = math.inf
        #: When the last request that the service served began.
        self.processed_sent_at = -math.inf
        #: The number of consecutive failures.
        self._failures = 0
        #: The JSON of the reply that ``last_error`` may quote, kept for masking.
        self._failed_body: object = None
        #: When this job's polls, fetches or lookups began to get an error that is retried only briefly, such as a 404.
        self._refused_since: float | None = None
        #: True if another request has reached the service since ``_refused_since``.
        self._others_got_through = False
        #: The permit of the submission that started the job, for as long as the limit on running jobs counts the job.
        self._job_permit: Permit | None = None

    async def ask(
        self,
        call: Call,
        kind: Kind = Kind.FINISH,
        *,
        follow_303: bool = False,
        body: Body | None = None,
        into: Download | None = None,
    ) -> Reply:
        """Make a request that is harmless to repeat, without retrying it.

        Raise an `Error` if no reply comes, or if the reply says that the service is busy.
        """
        if call.url[:5].lower() == "data:":
            return await _read_data_link(call.url, into)
        context = self.context
        sender = context.endpoint.sender
        permit = Permit(kind, is_retry=self._failures > 0, is_download=into is not None)
        permit.is_other_origin = not (call.url.startswith(sender.base_url) or sender.is_trusted(call.url))
        follow: tuple[int, ...] = _METHOD_PRESERVING_REDIRECTS
        if call.method == "GET":
            follow = (303, *_GET_REDIRECTS) if follow_303 else _GET_REDIRECTS
        await self.acquire(permit)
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
            if isinstance(error, TooLarge):  # The size limit is ours. The service itself answered properly.
                feedback = Feedback.SERVED
            self.report(permit, evidence, fact, feedback, None if feedback in PROCESSED else error)
        finally:
            context.governor.release(permit, context.throttle)
        if feedback is Feedback.BUSY or not isinstance(fact, Reply):
            assert error
            raise error
        if fact.status == 401 and permit.is_other_origin and kind is Kind.FINISH:
            refusal = fact.error()
            host = httpx.URL(call.url).netloc.decode()
            advice = f"{host} got no credentials, since it is not among the trusted origins"
            raise reworded(refusal, f"{refusal.message}; {advice}")
        return fact

    async def poll(self, ticket: Ticket) -> tuple[Step, Reply]:
        """Poll a job once, outside its schedule. Return what the dialect makes of the reply, and the reply."""
        dialect = self.context.endpoint.dialect
        reply = await self.ask(dialect.poll(ticket), Kind.POLL)
        return dialect.read(ticket, reply), reply

    def acquire(self, permit: Permit) -> Awaitable[Answer]:
        """Wait until the client's limits allow the request, and return "go".

        During an outage a submission may get "probe" instead. The caller must then call `probe`, and try again.
        """
        if self.context.endpoint.sender.client.is_closed:
            raise WouldMissDeadline(CLOSED)
        return self.context.governor.acquire(permit, self.context.call_queue, self.deadline)

    async def probe(self) -> None:
        """Make a harmless request only to test whether the service is up, so that waiting requests can go on if so."""
        requests = Requests(self.context)
        # Send the probe as a retry. If it fails, it must not count as one more job that has run into the outage.
        requests._failures = 1
        with contextlib.suppress(Error), requests.deadline.scope:
            await requests.ask(self.context.probe)

    def job_started(self, permit: Permit) -> None:
        """Count this submission against the limit on running jobs, until `job_left` is called."""
        permit.has_a_job = True
        self._job_permit = permit

    def job_left(self, *, has_ended: bool) -> None:
        """Stop counting the job against the limit on running jobs. ``has_ended`` says whether we saw it end."""
        if self._job_permit or has_ended:
            self.context.throttle.job_left(self._job_permit, trio.current_time(), has_ended=has_ended)
            self._job_permit = None
            self.context.governor.dispatch()

    def mask(self, mask: Mask) -> Mask:
        """Return ``mask``, extended to hide the secrets in the replies that this job's messages may quote."""
        return mask.with_secrets_of_reply(self.last_body).with_secrets_of_reply(self._failed_body)

    def masked(self, error: Error) -> Error:
        """Return a copy of the error with secrets hidden. It knows no item's secrets; `Job.masked` does."""
        return self.mask(self.context.endpoint.mask()).error(error)

    def judge(self, fact: Fact) -> tuple[Feedback, Error | None]:
        """Return what a finished request shows about the service, and its error unless the service served it."""
        match fact:
            case NoAnswer(error):
                return Feedback.DOUBT, error
            case NeverLeft(Busy() as error):  # The request needed a token, and the token endpoint was busy.
                return Feedback.BUSY, error
            case NeverLeft(error):
                return Feedback.UNREACHABLE, error
        self.last_body = fact.data
        try:
            self.context.endpoint.check_busy(fact)
        except (Busy, QuotaSpent) as busy:
            return Feedback.BUSY, busy.with_traceback(None)
        # Some rate limiters answer with a plain 403. We treat a 403 as "busy" only if every item got one earlier, and
        # pausing for a while made it go away.
        if fact.status == 403 and self.context.health.limits_with_403:
            return Feedback.BUSY, recast(fact.error(), Busy)
        feedback = classify.feedback_of(fact)
        return feedback, None if feedback is Feedback.SERVED else fact.error()

    def report(self, permit: Permit, evidence: Evidence, fact: Fact, feedback: Feedback, error: Error | None) -> None:
        """Report how a request went, so that the client can adapt its limits. Call this before releasing the permit."""
        context = self.context
        self.last_feedback = feedback
        if feedback is Feedback.SERVED:
            self.processed_sent_at = permit.began
        if not permit.is_submission:
            # A poll, fetch or lookup that keeps failing while others are served is probably at fault itself. The flag
            # tells the throttle that these failures say little about the service as a whole.
            permit.is_blamed = self._failures > 1 and context.health.processed_sent_at >= self.failing_since
        if feedback in CLEAR:
            context.governor.has_answered = True
        elif feedback is Feedback.UNREACHABLE and context.governor.has_answered:
            # The service has answered before, perhaps for another operation. So this is an outage, not a wrong address.
            context.health.breaker.has_answered = True
        if error:
            # The throttle keeps this error and may show it to other calls as the reason why they wait, so it must hold
            # no secrets. A submission's error has been masked by its job. Any other request's message may echo an
            # item's secret that we do not know here, so that message is replaced.
            error = context.endpoint.mask().error(error)
            if error.status and not permit.is_submission:
                message = "the service turned a request away"
                error = type(error)(message, status=error.status, retry_after=error.retry_after)
        announced = announced_by(fact) if isinstance(fact, Reply) else None
        context.throttle.learn(permit, feedback, error, announced, evidence.latency, trio.current_time())

    def note_success(self, reply: Reply) -> None:
        """End the run of consecutive failures, and remember the reply's ``Retry-After`` for the next poll."""
        self.reset_failures()
        self.retry_after = reply.retry_after or 0.0

    def reset_failures(self) -> None:
        self.last_error = None
        self.failing_since = math.inf
        self._failures = 0
        self._failed_body = None
        self._refused_since = None

    def delay_after(self, error: Error) -> float:
        """Count a failed request, and return the seconds to wait before retrying it.

        If a busy service says how long to wait, a batch with no explicit deadline may extend the job's deadline by that
        much. Otherwise, raise `WouldMissDeadline` if the wait is longer than the job's whole deadline.
        """
        self.last_error = error.with_traceback(None)
        self._failed_body = self.last_body
        self._failures += 1
        self.failing_since = min(self.failing_since, trio.current_time())
        retry_after = error.retry_after or 0
        if retry_after and isinstance(error, Busy):
            if self.context.call_queue.excuses(retry_after):
                self.deadline.extend(self.deadline.ends + retry_after)
            elif retry_after > self.deadline.limit:
                raise recast(error, WouldMissDeadline, too_long_to_wait(error, retry_after))
            shortest = 0.05  # A busy service has said how long to wait, so no backoff is added.
        else:
            shortest = backoff(self._failures)
        self.deadline.charge_for_pauses()
        return max(retry_after, shortest)

    async def delay_after_query(self, error: Error, *, is_patient: bool = True) -> float | None:
        """Count a failed poll, fetch or lookup. Return the seconds to wait before a retry, or None to give up.

        A refusal such as a 404 may come from a lagging replica, so it is retried briefly, unless ``is_patient`` is off.
        """
        verdict = verdicts.of_query(error)
        if verdict is verdicts.QueryVerdict.RETRY:
            return self.delay_after(error)
        if verdict is verdicts.QueryVerdict.GIVE_UP or not is_patient:
            return None
        now = trio.current_time()
        if self._refused_since is None:
            self._refused_since = now
            self._others_got_through = False
        elif self._is_refusal_final(now - self._refused_since):
            return None
        if self.last_feedback is Feedback.NO_ROUTE and not self._others_got_through:
            await self._check_others_get_through(self._refused_since)
        return min(self.delay_after(error), max(self.policy.patience / 2, 0.05))

    def _is_refusal_final(self, seconds: float) -> bool:
        """Return True if a query that has been refused for this many ``seconds`` should not be retried any more.

        A 404 that is not in the service's own JSON may come from an ingress during a deployment. Unless other requests
        get through meanwhile, that 404 is retried for longer, and indefinitely while every request gets one.
        """
        health = self.context.health
        if self.last_feedback is Feedback.NO_ROUTE and health.breaker.has_answered and not self._others_got_through:
            return not health.has_no_routes and seconds >= max(self.policy.patience, tuning.DEPLOYMENT_TIME)
        return seconds >= self.policy.patience

    async def _check_others_get_through(self, since: float) -> None:
        """Note whether any request has reached the service ``since`` that time. If none has, try a harmless one."""
        health = self.context.health
        if health.breaker.has_answered and health.reaching.success_sent_at < since:
            await self.probe()
        self._others_got_through = health.reaching.success_sent_at >= since


async def _read_data_link(url: str, into: Download | None) -> Reply:
    """Decode a ``data:`` URL, which holds its own content, and return it as if a server had sent it."""
    await trio.lowlevel.checkpoint()
    try:
        with urllib.request.DataHandler().data_open(urllib.request.Request(url.replace("#", "%23"))) as link:
            content = link.read()
            content_type = link.headers["content-type"]
    except ValueError:
        raise BadLink("the service gave a data: link that cannot be decoded") from None
    if into:
        await into.receive(HttpxIncoming(httpx.Response(200, content=content)), {}, lambda: None)
    # Call it an attachment, so that it is not suspected of being a proxy's error page. No proxy has seen it.
    return Reply(200, {"content-type": content_type, "content-disposition": "attachment"}, content, url="data:")
