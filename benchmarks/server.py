"""A server for `benchmarks.services` that is fast enough not to be what is measured. It prints its port."""

import argparse
import asyncio
import itertools
import json
import ssl
from types import SimpleNamespace

import httptools

from .services import Services

# With half of its life gone a token is renewed, so that happens several times in a run.
TOKEN_SECONDS = 4
COOKIES = {
    "once": "Set-Cookie: node=7f3a9c41d2e85b60; Path=/; Secure; HttpOnly\r\n",
    # As from a load balancer that keeps a client with one server.
    "rotating": "Set-Cookie: route={:032x}; Expires=Fri, 01 Jan 2100 00:00:00 GMT; Path=/\r\n",
}
serials = itertools.count(1)


def encode(status, body, headers=""):
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
        headers += "Content-Type: application/json\r\n"
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


class Connection(asyncio.Protocol):
    def __init__(self, options, services):
        self.options = options
        self.services = services
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self.transport = transport
        self.origin = f"http{'s' * bool(self.options.cert)}://127.0.0.1:{transport.get_extra_info('sockname')[1]}"

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.request = SimpleNamespace(origin=self.origin, target="", headers={}, body=bytearray())

    def on_url(self, part):
        self.request.target += part.decode()

    def on_header(self, name, value):
        self.request.headers[name.lower()] = value

    def on_body(self, part):
        self.request.body += part

    def on_message_complete(self):
        self.request.method = self.parser.get_method().decode()
        data = self.answer(self.request)
        if self.options.latency:
            asyncio.get_running_loop().call_later(self.options.latency, self.transport.write, data)
        else:
            self.transport.write(data)

    def answer(self, request):
        if request.target == "/token":
            return encode("200 OK", {"access_token": f"token{next(serials):040}", "expires_in": TOKEN_SECONDS})
        if self.options.cert and not request.headers.get(b"authorization", b"").startswith(b"Bearer token"):
            return encode("401 Unauthorized", {})
        status, body, *headers = self.services.answer(request)
        if self.options.cookie == "rotating" or (self.options.cookie and b"cookie" not in request.headers):
            headers.append(COOKIES[self.options.cookie].format(next(serials)))
        return encode(status, body, "".join(headers))


async def main(options):
    tls = None
    if options.cert:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(options.cert)
    services = Services()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(options, services), "127.0.0.1", 0, ssl=tls, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--latency", type=float, default=0)
    parser.add_argument("--cert", help="Speak TLS, and demand a token.")
    parser.add_argument("--cookie", choices=COOKIES)
    asyncio.run(main(parser.parse_args()))
