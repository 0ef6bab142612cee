"""All that lies between one run and the service, and goes wrong."""

import httpx
import trio

MOST_REQUESTS = 20_000
_STAND_INS = {
    "gateway": lambda: httpx.Response(502, html="<html>Bad Gateway</html>"),
    "throttled": lambda: httpx.Response(429, headers={"retry-after": "2"}),
    "throttled for a day": lambda: httpx.Response(429, headers={"retry-after": "86400"}),
    "moved": lambda: httpx.Response(302, headers={"location": "/elsewhere"}),
    "timeout": lambda: httpx.Response(408),
    "overloaded": lambda: httpx.Response(503),
    "unauthorised": lambda: httpx.Response(401),
    "no route": lambda: httpx.Response(404, text="404 page not found"),
    "login": lambda: httpx.Response(200, html="<html><title>Sign in</title></html>"),
    "empty": lambda: httpx.Response(200),
    "maintenance": lambda: httpx.Response(200, json={"message": "maintenance"}),
    "storage": lambda: httpx.Response(500, content=b"<Error><Code>InternalError</Code></Error>"),
}


class _Cut(httpx.AsyncByteStream):
    def __init__(self, content):
        self._pieces = [content[: len(content) * 6 // 10]]

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.sleep(0.1)
        if not self._pieces:
            raise httpx.ReadError("connection reset")
        return self._pieces.pop()


class _Trickle(_Cut):
    async def __anext__(self):
        await trio.sleep(7)
        return b" "


class Network(httpx.AsyncBaseTransport):
    def __init__(self, service, run, draw, story):
        self._service, self._run, self._draw, self._story = service, run, draw, story
        self._began = trio.current_time()
        #: Set once the process has been killed. Its code still unwinds, but nobody hears it.
        self.is_dead = False
        self.requests = 0
        #: The faults that requests have met, and the numbers of the jobs that have been polled.
        self.faults, self.polled = [], set()

    def _fault(self, request):
        world, is_result = self._service.world, request.url.host == "storage.test"
        if self._run.outage:
            kind, start, length = self._run.outage
            if 0 <= trio.current_time() - self._began - start < length and (is_result or kind != "storage"):
                return kind
        kind = "results" if is_result else "submissions" if request.method == "POST" else "queries"
        share = max(world.fault_share, 0.4) if kind == world.aimed_at else world.fault_share
        if self._run.is_calm or self._draw.random() >= share:
            return None
        fault = self._draw.choice(world.faults)
        # Nobody could tell that a file lacks its last line, unless it should have one for each item of a chunk.
        can_be_short = is_result and world.chunk and world.result == "records" and "range" not in request.headers
        return None if fault == "short" and not can_be_short else fault

    async def handle_async_request(self, request):
        await request.aread()
        if self.is_dead:
            raise httpx.ConnectError("the process is dead")
        self.requests += 1
        assert self.requests < MOST_REQUESTS, "the run makes requests without end"
        if request.method == "GET" and request.url.path.startswith("/jobs/"):
            self.polled.add(int(request.url.path.removeprefix("/jobs/")))
        fault = self._fault(request)
        self.faults += [fault] if fault else []
        is_served = fault not in ("refused", "lost request", *_STAND_INS)
        response = self._service.answer(request) if is_served else None
        answer = f"{response.status_code} {response.content[:200]}" if response else "unheard"
        self._story(f"{request.method} {request.url} {request.content[:200]} -> {answer} {fault or ''}")
        if fault == "refused":
            raise httpx.ConnectError("connection refused")
        await trio.sleep({"stall": 1e6, "slow": 8}.get(fault, self._service.world.latency))
        match fault:
            case "lost request" | "lost reply":
                raise httpx.ReadError("connection reset")
            case "cut":
                return httpx.Response(response.status_code, headers=response.headers, stream=_Cut(response.content))
            case "trickle":
                return httpx.Response(response.status_code, stream=_Trickle(b""))
            case "nothing to poll":
                return httpx.Response(202)
            case "late gateway":
                return httpx.Response(504, html="<html>Gateway Timeout</html>")
            case "short" if response.status_code == 200:  # A file that is still being written.
                lines = response.content.splitlines(keepends=True)
                headers = {"content-type": response.headers["content-type"]}
                return httpx.Response(200, content=b"".join(lines[:-1]), headers=headers)
        return response or _STAND_INS[fault]()
