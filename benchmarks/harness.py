"""Starting servers, running on a mock clock and printing tables."""

import collections
import contextlib
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import trio

# On Linux, a process starts with its parent's peak. So a small process stands between.
_MEASURER = """
import os, resource, subprocess, sys
code = subprocess.run([sys.executable, "-m", *sys.argv[2:]]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
os.write(int(sys.argv[1]), f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss / 1024}".encode())
sys.exit(code)
"""
#: CPU seconds, and peak memory in MiB.
Usage = collections.namedtuple("Usage", "cpu peak")


@contextlib.contextmanager
def process(*arguments):
    """Run a Python module, and give the first line that it prints."""
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child.stdout.readline().strip()
        finally:
            child.kill()


def usage_of(*arguments, **options):
    """Run a Python module to its end, which must be a success."""
    with tempfile.TemporaryFile() as figures:
        command = [sys.executable, "-c", _MEASURER, *map(str, [figures.fileno(), *arguments])]
        done = subprocess.run(command, pass_fds=[figures.fileno()], stderr=subprocess.PIPE, text=True, **options)
        assert done.returncode == 0, done.stderr
        figures.seek(0)
        return Usage(*map(float, figures.read().split()))


def peak_and_time(*arguments):
    """Run a Python module to its end, and return its peak memory in MiB and its seconds."""
    start = time.perf_counter()
    return usage_of(*arguments, stdout=subprocess.DEVNULL).peak, time.perf_counter() - start


def unpack_commit(commit, folder):
    """Put the package, as it was at a commit, in a new folder."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "trio_tasks"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def certificates(folder):
    """Write ``ca.pem`` for clients to trust, and ``server.pem``."""
    import trustme  # It would add to the memory of a measured process that imports this module.

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")


class QuietHandler(BaseHTTPRequestHandler):
    def reply(self, status, piece, times=1):
        self.send_response(status)
        self.send_header("Content-Length", str(len(piece) * times))
        self.end_headers()
        for _ in range(times):
            self.wfile.write(piece)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def threaded_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def fast_server(**options):
    """The options are those of `benchmarks.server`."""
    with process("benchmarks.server", *(f"--{name}={value}" for name, value in options.items())) as port:
        yield f"http{'s' * ('cert' in options)}://127.0.0.1:{port}"


@contextlib.contextmanager
def fake_directory(*options):
    with process("trio_tasks", "serve", "--port", 0, *options) as line:
        yield re.search(r"http://\S+", line)[0]


def run_repeatably(main, seed=0):
    """Run on a mock clock, with the client's jitter and Trio's scheduler seeded."""
    from trio.testing import MockClock  # It loads pytest, which would add 10 MiB to a measured process.

    random.seed(seed)
    trio._core._run._r.seed(seed)
    with mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True):
        return trio.run(main, clock=MockClock(autojump_threshold=0))


def table(title, header, rows):
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(f"\n{title}")
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), flush=True)
