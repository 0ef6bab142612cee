"""The clients that cpu.py compares. Each creates `count` users, 50 at a time, and returns how many it got back.

Ours and azure-core renew their tokens. The others, which have nothing for that, send a fixed one.

Run as a module, it measures one client and prints its CPU and wall seconds.
"""

import asyncio
import functools
import json
import ssl
import sys
import tempfile
import time

import aiohttp
import aiometer
import httptools
import httpx
import trio
from azure.core import AsyncPipelineClient
from azure.core.credentials import AccessToken
from azure.core.pipeline.policies import AsyncBearerTokenCredentialPolicy
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.polling import AsyncLROPoller
from azure.core.polling.async_base_polling import AsyncLROBasePolling
from azure.core.rest import HttpRequest

import trio_tasks
from trio_tasks.users import NewUser, create_user

IN_FLIGHT = 50
FIXED_TOKEN = {"Authorization": f"Bearer token{0:040}"}


def bodies(count):
    return ({"username": f"user{n}", "mail": f"user{n}@example.org"} for n in range(count))


async def ours(url, tls, count, journal=None):
    done = 0
    auth = trio_tasks.ClientCredentials(f"{url}/token", "benchmark", "a-secret-of-the-benchmark")
    async with (
        trio_tasks.open_client(url, verify=tls, auth=auth) as client,
        client.map(create_user, (NewUser(**body) for body in bodies(count)), journal=journal) as batch,
    ):
        async for outcome in batch:
            done += outcome.value.id > 0
    return done


async def ours_with_journal(url, tls, count):
    with tempfile.TemporaryDirectory(dir=".") as folder:  # Not the system's, which may be in memory.
        return await ours(url, tls, count, f"{folder}/journal")


async def httpx_job(http, body):
    link = (await http.post("/users", json=body)).raise_for_status().headers["location"]
    while (status := (await http.get(link)).raise_for_status().json())["status"] == "running":  # noqa: ASYNC110
        await trio.sleep(1)
    return (await http.get(status["result"])).raise_for_status().json()["id"] > 0


async def obvious_loop(url, tls, count):
    """One shared client with httpx's default limits, a nursery and a capacity limiter."""
    results, limiter = [], trio.CapacityLimiter(IN_FLIGHT)

    async def job(body):
        async with limiter:
            results.append(await httpx_job(http, body))

    async with (
        httpx.AsyncClient(base_url=url, verify=tls, headers=FIXED_TOKEN, timeout=None) as http,
        trio.open_nursery() as nursery,
    ):
        for body in bodies(count):
            nursery.start_soon(job, body)
    return sum(results)


async def with_aiometer(url, tls, count):
    async with (
        httpx.AsyncClient(base_url=url, verify=tls, headers=FIXED_TOKEN, timeout=None) as http,
        aiometer.amap(functools.partial(httpx_job, http), list(bodies(count)), max_at_once=IN_FLIGHT) as results,
    ):
        return sum([result async for result in results])


async def asyncio_workers(job, count):
    source = bodies(count)

    async def worker():
        return sum([await job(body) for body in source])

    return sum(await asyncio.gather(*(worker() for _ in range(IN_FLIGHT))))


async def aiohttp_loop(url, tls, count):
    """One shared session, and a connection for each worker."""

    async def get(link):
        async with session.get(link) as response:
            return await response.json()

    async def job(body):
        async with session.post("/users", json=body) as response:
            await response.read()
        while (status := await get(response.headers["location"]))["status"] == "running":  # noqa: ASYNC110
            await asyncio.sleep(1)
        return (await get(status["result"]))["id"] > 0

    connector = aiohttp.TCPConnector(limit=IN_FLIGHT, ssl=tls)
    async with aiohttp.ClientSession(url, connector=connector, headers=FIXED_TOKEN, raise_for_status=True) as session:
        return await asyncio_workers(job, count)


async def azure_core(url, tls, count):
    """As a generated client does it: the default pipeline, and the base polling method, here with no delay."""

    async def job(body):
        first = await client.send_request(
            HttpRequest("POST", f"{url}/azure", json=body), _return_pipeline_response=True
        )
        poller = AsyncLROPoller(
            client, first, lambda last: json.loads(last.http_response.text()), AsyncLROBasePolling(0)
        )
        return (await poller.result())["id"] > 0

    class Credential:
        async def get_token(self, *scopes, **options):
            async with session.post(f"{url}/token") as response:
                token = await response.json()
            # The policy asks for a new token 300 s before the end of the last.
            return AccessToken(token["access_token"], int(time.time()) + 300 + token["expires_in"] // 2)

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=IN_FLIGHT, ssl=tls), auto_decompress=False)
    tokens = AsyncBearerTokenCredentialPolicy(Credential(), "scope")
    transport = AioHttpTransport(session=session)
    async with AsyncPipelineClient(url, transport=transport, per_retry_policies=tokens) as client:
        return await asyncio_workers(job, count)


class BareConnection:
    def __init__(self, stream):
        self.stream, self.parser = stream, httptools.HttpResponseParser(self)

    def on_body(self, data):
        self.body += data

    def on_message_complete(self):
        self.complete = True

    async def ask(self, line, content=b""):
        self.body, self.complete = b"", False
        headers = f"Host: x\r\nAuthorization: {FIXED_TOKEN['Authorization']}\r\nContent-Length: {len(content)}\r\n"
        await self.stream.send_all(f"{line} HTTP/1.1\r\n{headers}\r\n".encode() + content)
        while not self.complete:
            self.parser.feed_data(await self.stream.receive_some())
        return json.loads(self.body)


async def floor(url, tls, count):
    """Trio's streams and httptools, with no HTTP client and no handling of any fault."""
    source, results = bodies(count), []

    async def worker():
        port = httpx.URL(url).port
        stream = await trio.open_ssl_over_tcp_stream("127.0.0.1", port, ssl_context=tls, https_compatible=True)
        async with stream:
            connection = BareConnection(stream)
            for body in source:
                task = await connection.ask("POST /users", json.dumps(body).encode())
                status = await connection.ask(f"GET {task['self']}")
                results.append((await connection.ask(f"GET {status['result']}"))["id"] > 0)

    async with trio.open_nursery() as nursery:
        for _ in range(IN_FLIGHT):
            nursery.start_soon(worker)
    return sum(results)


if __name__ == "__main__":
    name, url, authority, count = *sys.argv[1:4], int(sys.argv[4])
    client, tls = globals()[name], ssl.create_default_context(cafile=authority)
    cpu, wall = time.process_time(), time.perf_counter()
    done = (
        asyncio.run(client(url, tls, count))
        if client in (aiohttp_loop, azure_core)
        else trio.run(client, url, tls, count)
    )
    assert done == count
    print(time.process_time() - cpu, time.perf_counter() - wall)
