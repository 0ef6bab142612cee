"""Untuned imports through real nginx. The directory's own jobs say what really happened."""

import functools
import math
import random
from collections import Counter

import pytest
import trio

import trio_tasks
from benchmarks.nginx import LIMITER, import_users, nginx
from trio_tasks import Succeeded, Unknown
from trio_tasks.testing import FakeDirectory, faults, serve
from trio_tasks.users import NewUser, create_user

from ..cli.support import cli, read_report

pytestmark = pytest.mark.conformance
HIDING_502 = "error_page 502 = @down; location @down { return 503; }"


async def import_rows(port, folder, count, service, request=""):
    """Return how many rows had each outcome and what was printed, having checked the report against the service."""
    (folder / "users.csv").write_text("username,mail\n" + "".join(f"u{n},u{n}@example.org\n" for n in range(count)))
    (folder / "profile.toml").write_text(f'key = "username"\n[request]\npath = "/users"\n{request}')
    options = ["--profile", folder / "profile.toml", "--report", folder / "report.jsonl"]
    command = ["import", folder / "users.csv", "--url", f"http://127.0.0.1:{port}", *options]
    result = await trio.to_thread.run_sync(cli, *command)
    report, created = read_report(folder / "report.jsonl"), Counter(job.body["username"] for job in service.jobs)
    assert max(created.values()) == 1
    assert all(created[line["key"]] for line in report if line["outcome"] == "succeeded")
    outcomes = Counter(line["outcome"] for line in report)
    assert outcomes["succeeded"] + outcomes["unknown"] == count
    return outcomes, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("declared", "most_unknown"),
    [("", 30), ('busy = "code == `503`"', 0), ('idempotency_header = "Idempotency-Key"', 0)],
)
async def test_the_stock_limiter(tmp_path, declared, most_unknown):
    service = FakeDirectory(idempotency_header="Idempotency-Key")
    async with serve(service) as url:
        with nginx(url, LIMITER) as (port, log):
            outcomes, printed = await import_rows(port, tmp_path, 400, service, declared)
            assert "503" in log.read_text()
    assert outcomes["unknown"] <= most_unknown
    assert not outcomes["unknown"] or "busy" in printed


async def test_the_upstream_stops_for_20_seconds(tmp_path, nursery):
    service = FakeDirectory()

    async def stop_and_restart(task_status):
        async with serve(service) as url:
            task_status.started(url)
            while len(service.jobs) < 200:  # noqa: ASYNC110
                await trio.sleep(0.01)
        await trio.sleep(20)
        async with serve(service, port=int(url.rpartition(":")[2])):
            await trio.sleep_forever()

    with nginx(await nursery.start(stop_and_restart)) as (port, log):
        outcomes, printed = await import_rows(port, tmp_path, 1000, service)
        assert "502" in log.read_text()
    assert outcomes["unknown"] <= 50 + 10
    assert "waiting" in printed.lower()


async def test_a_503_page_that_hides_an_upstream_that_acted_causes_no_duplicate(tmp_path):
    service = FakeDirectory()
    for _ in range(5):
        service.inject("submit", faults.edit(), times=30)
        service.inject("submit", faults.drop(act=True))
    async with serve(service) as url:
        with nginx(url, HIDING_502) as (port, log):
            outcomes, _ = await import_rows(port, tmp_path, 200, service)
            assert log.read_text().split().count("503") == 5
    assert (outcomes["unknown"], len(service.jobs)) == (5, 200)


async def relay(port, near):
    """Delay data and the close alike, by 20 ms each way."""

    async def take(source, queue):
        try:
            async for data in source:
                queue.send_nowait((trio.current_time() + 0.02, data))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        queue.send_nowait((trio.current_time() + 0.02, b""))

    async def give(queue, sink):
        async for due, data in queue:
            await trio.sleep_until(due)
            try:
                await sink.send_all(data)
            except trio.BrokenResourceError:
                break
            if not data:
                break
        both_ways.cancel_scope.cancel()

    async with await trio.open_tcp_stream("127.0.0.1", port) as far, trio.open_nursery() as both_ways:
        for source, sink in (near, far), (far, near):
            sender, receiver = trio.open_memory_channel(math.inf)
            both_ways.start_soon(take, source, sender)
            both_ways.start_soon(give, receiver, sink)


async def test_a_keep_alive_of_a_second_some_way_off_leaves_nothing_unknown(nursery):
    service, generator = FakeDirectory(), random.Random(0)

    async def submit_about_once_a_second(url, name):
        async with trio_tasks.open_client(url) as client:
            for number in range(8):
                await client.submit(create_user, NewUser(f"{name}-{number}", "a@example.org"))
                await trio.sleep(generator.uniform(0.93, 1.0))

    async with serve(service) as upstream:
        with nginx(upstream, "keepalive_timeout 1s;") as (port, _):
            listen = functools.partial(trio.serve_tcp, host="127.0.0.1")
            (listener,) = await nursery.start(listen, functools.partial(relay, port), 0)
            async with trio.open_nursery() as clients:
                for name in range(10):
                    clients.start_soon(
                        submit_about_once_a_second, f"http://127.0.0.1:{listener.socket.getsockname()[1]}", name
                    )
    assert len(service.jobs) == 80


async def share_of_capacity(directives, workers, each, count):
    """Return the share of the workers' time that went on requests, the outcomes, and nginx's statuses."""
    service, limiter = FakeDirectory(duration=0), trio.CapacityLimiter(workers)

    async def work(request, serve):
        with trio.CancelScope(shield=True):  # A worker goes on, whether or not anyone still waits.
            async with limiter:
                await trio.sleep(each)
                return serve()

    service.outage(work, math.inf)
    async with serve(service) as upstream:
        with nginx(upstream, directives) as (port, log):
            began = trio.current_time()
            outcomes = Counter(await import_users(port, count))
            seconds, statuses = trio.current_time() - began, log.read_text().split()
    assert len({job.body["username"] for job in service.jobs}) == len(service.jobs)
    assert outcomes[Succeeded] + outcomes[Unknown] == count
    return 3 * outcomes[Succeeded] * each / workers / seconds, outcomes, statuses


async def test_a_cap_on_connections():
    share, outcomes, statuses = await share_of_capacity("limit_conn at_once 8; limit_conn_status 429;", 8, 0.25, 500)
    assert (share >= 0.8, outcomes[Unknown], "429" in statuses) == (True, 0, True), share


async def test_two_slow_workers():
    share, outcomes, _ = await share_of_capacity("proxy_read_timeout 5s;", 2, 0.25, 120)  # 50 at once would take 6 s.
    assert (share >= 0.8, outcomes[Unknown] < 1.2) == (True, True), (share, outcomes)
