"""Real nginx in front of the fake directory. As a benchmark: the share of its `limit_req` rate that an import uses."""

import contextlib
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import trio

import trio_tasks
from trio_tasks import Succeeded, Unknown
from trio_tasks.users import NewUser, create_user

from .harness import fake_directory, table

RATE, BURST = 100, 20
LIMITER = f"limit_req zone=limiter burst={BURST} nodelay;"


@contextlib.contextmanager
def nginx(upstream, directives=""):
    """Proxy to a URL, with these directives in the server's block. Give the proxy's port and its log of statuses."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {folder}/pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
                log_format status $status; access_log {folder}/statuses status;
                limit_req_zone $binary_remote_addr zone=limiter:1m rate={RATE}r/s;
                limit_conn_zone $binary_remote_addr zone=at_once:1m;
                server {{ listen 127.0.0.1:{port}; {directives} location / {{ proxy_pass {upstream}; }} }}
            }}""")
        with subprocess.Popen(["/usr/sbin/nginx", "-e", folder / "errors", "-c", folder / "nginx.conf"]) as process:
            try:
                while not (folder / "pid").exists():  # It is listening by then.
                    assert process.poll() is None, (folder / "errors").read_text()
                    time.sleep(0.01)
                yield port, folder / "statuses"
            finally:
                process.kill()


async def import_users(port, count):
    users = (NewUser(f"user{n}", f"user{n}@example.org") for n in range(count))
    async with trio_tasks.open_client(f"http://127.0.0.1:{port}") as client, client.map(create_user, users) as batch:
        return [type(outcome) async for outcome in batch]


def measure(count=3000):
    with fake_directory() as url, nginx(url, LIMITER) as (port, log):
        began = time.monotonic()
        outcomes = trio.run(import_users, port, count)
        allowed = BURST + RATE * (time.monotonic() - began)
        served = sum(status != "503" for status in log.read_text().split())
    return f"{served / allowed:.0%}", outcomes.count(Succeeded), outcomes.count(Unknown)


if __name__ == "__main__":
    table(f"3,000 users through limit_req at {RATE} a second", ["share used", "succeeded", "unknown"], [measure()])
