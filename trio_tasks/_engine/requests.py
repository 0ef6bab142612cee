"""One job's requests: each in its turn, reported to the governor, and tried again within the job's deadline."""

from __future__ import annotations

import urllib.request
from collections.abc import Callable
from typing import Any

import attrs
import httpx
import trio

from .._core import signs, verdicts
from .._core.health import LONE_PATIENCE
from .._core.turns import Kind, Sign, Turn, backoff
from .._http.bodies import Content, encode_json, opened
from .._http.deadline import Deadline
from .._http.downloads import Download
from .._http.evidence import Evidence
from .._http.governor import Governor, Share
from .._http.sender import Sender
from .._model.body import Body
from .._model.errors import BadLink, Busy, Error, QuotaSpent, TooLarge
from .._model.facts import Fact, NeverLeft, NoAnswer
from .._model.policy import Policy
from .._model.reply import Reply
from .._model.secrets import Mask
from ..dialects import Call
from .url_credentials import UrlCredentials

_KEEPS_THE_METHOD = (307, 308)
_REDIRECTS = (301, 302, *_KEEPS_THE_METHOD)


@attrs.define(eq=False)
class Line:
    """One call's way to the service."""

    sender: Sender
    governor: Governor
    share: Share
    policy: Policy
    #: Raises for a reply that means "not acted on, try later".
    check_busy: Callable[[Reply], None]
    #: A request that is harmless, to find out whether the service is there. A poll of a job that has ended is best.
    probe: Call
    #: Hides the client's credentials in an error that other calls may be shown.
    mask: Callable[[], Mask]
    url_credentials: UrlCredentials


class Requests:
    __slots__ = (
        "_failures",
        "_is_believable",
        "_last_sign",
        "_refused_since",
        "_troubling",
        "deadline",
        "heard",
        "line",
        "policy",
        "retry_after",
        "trouble",
    )

    def __init__(self, line: Line) -> None:
        self.line, self.policy = line, line.policy
        self.deadline = Deadline(line.policy.give_up_after)
        #: The error of the last request, if it went wrong. It is named if the deadline passes.
        self.trouble: Error | None = None
        #: The seconds that the last good reply asked us to wait.
        self.retry_after = 0.0
        #: The JSON of the last reply. A message that is made from it may hold secrets that we never sent.
        self.heard: Any = None
        self._troubling: Any = None
        self._failures = 0
        self._last_sign: Sign | None = None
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
        turn, governor = Turn(kind, is_retry=self._failures > 0), self.line.governor
        await governor.acquire(turn, self.line.share, self.deadline)
        try:
            if body is None:
                return self._reported(turn, await self._send(call, follow_303, into=into))
            with opened(body) as content:
                return self._reported(turn, await self._send(call, follow_303, content))
        finally:
            governor.release(turn)

    async def turn_to_submit(self, *, is_retry: bool, is_chunk: bool) -> Turn:
        """Wait for the governor's leave, probing the service if it asks for that. The caller must release the turn."""
        governor = self.line.governor
        while True:
            turn = Turn(Kind.SUBMIT, is_retry, is_chunk)
            if await governor.acquire(turn, self.line.share, self.deadline) == "go":
                return turn
            try:
                probe = Turn(Kind.FINISH, is_retry=True, began=trio.current_time())
                self._reported(probe, await self._send(self.line.probe, follow_303=False))
            except Error:
                continue
            finally:
                governor.release(turn, "probe")

    async def probe(self) -> None:
        """Let the governor see how the service answers a request that is about no item."""
        heard = self.heard
        try:
            self._failures += 1  # So that it does not count as one more job's trouble.
            await self.ask(self.line.probe)
        except Error:
            return
        finally:
            self.heard = heard

    def mask(self, mask: Mask) -> Mask:
        """Extend a mask to the replies that this job's messages may have been made from."""
        return mask.hearing(self.heard).hearing(self._troubling)

    async def _send(
        self, call: Call, follow_303: bool, content: Content | None = None, into: Download | None = None
    ) -> Fact:
        if call.json is not None:
            content = Content(encode_json(call.json))
        follow: tuple[int, ...] = _KEEPS_THE_METHOD
        if call.method == "GET":
            follow = (303, *_REDIRECTS) if follow_303 else _REDIRECTS
        seconds = self.policy.request_timeout
        return await self.line.sender.send(
            Evidence(),
            call.method,
            self.line.url_credentials.restored(call.url),
            seconds=seconds,
            content=content,
            headers=call.headers,
            follow=follow,
            into=into,
            is_upload=content is not None and call.json is None,
        )

    def _reported(self, turn: Turn, fact: Fact) -> Reply:
        match fact:
            case Reply():
                self.heard = fact.data
                try:
                    self.line.check_busy(fact)
                except (Busy, QuotaSpent) as busy:
                    self.report(turn, Sign.BUSY, busy)
                    raise
                sign = signs.sign_of(fact)
                self.report(turn, sign, None if sign in (Sign.SERVED, Sign.REFUSED) else fact.error())
                return fact
            case NeverLeft(error):
                self.report(turn, Sign.UNREACHABLE, error)
            case NoAnswer(error):
                self.report(turn, Sign.SERVED if isinstance(error, TooLarge) else Sign.DOUBT, error)
        raise error

    def report(self, turn: Turn, sign: Sign, error: Error | None = None) -> None:
        self._last_sign = sign
        # Other calls may be shown the error. A submission's is masked already; a query's may echo a secret.
        shown = self.line.mask().error(error) if error else None
        if shown and turn.kind is not Kind.SUBMIT and shown.status:
            shown = type(shown)("the service turned a request away", status=shown.status, retry_after=shown.retry_after)
        self.line.governor.report(turn, sign, shown, longest_pause=self.policy.give_up_after)

    def went_well(self, reply: Reply) -> None:
        self.start_afresh()
        self.retry_after = reply.retry_after or 0.0

    def start_afresh(self) -> None:
        self.trouble, self._troubling, self._failures, self._refused_since = None, None, 0, None

    def delay_after(self, error: Error) -> float:
        """Note a request that went wrong, and return how long to wait before asking for another turn."""
        self.deadline.keep_to_time()
        self.trouble, self._troubling = error.with_traceback(None), self.heard
        self._failures += 1
        if isinstance(error, Busy) and error.retry_after:
            return max(error.retry_after, 0.05)
        if isinstance(error, Busy) and self.line.governor.pace.refusals:
            return 0.05  # The governor has slowed down for all, so this job need not.
        return max(error.retry_after or 0, backoff(self._failures))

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
                if self._last_sign is Sign.NO_ROUTE and not self._is_believable:
                    await self._find_witness(self._refused_since)
                return min(self.delay_after(error), max(self.policy.patience / 2, 0.05))
            case verdicts.Query.GIVE_UP:
                return None

    def _is_believed(self, seconds: float) -> bool:
        """A 404 from something in between says nothing of the job, unless other requests get through meanwhile."""
        health = self.line.governor.health
        if self._last_sign is Sign.NO_ROUTE and health.has_answered and not self._is_believable:
            return not health.has_no_routes and seconds >= max(self.policy.patience, LONE_PATIENCE)
        return seconds >= self.policy.patience

    async def _find_witness(self, since: float) -> None:
        health = self.line.governor.health
        if health.has_answered and health.reached_at < since:
            await self.probe()
        self._is_believable = health.reached_at >= since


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
        await into.receive(httpx.Response(200, content=content), lambda: None)
    return Reply(200, headers, b"" if into else content, url="data:")
