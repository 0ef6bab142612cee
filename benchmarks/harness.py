"""Starting servers, running on a mock clock and printing tables."""

import contextlib
import random
import re
import subprocess
import sys
from unittest import mock

import trio
import trio.testing


@contextlib.contextmanager
def process(*arguments):
    """Run a Python module, and give the first line that it prints."""
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child.stdout.readline().strip()
        finally:
            child.kill()


@contextlib.contextmanager
def fast_server(latency=0, cert=None):
    with process("benchmarks.server", "--latency", latency, *(["--cert", cert] if cert else [])) as port:
        yield f"http{'s' * bool(cert)}://127.0.0.1:{port}"


@contextlib.contextmanager
def fake_directory(*options):
    with process("trio_tasks", "serve", "--port", 0, *options) as line:
        yield re.search(r"http://\S+", line)[0]


def run_repeatably(main, seed=0):
    """Run on a mock clock, with the client's jitter and Trio's scheduler seeded."""
    random.seed(seed)
    trio._core._run._r.seed(seed)
    with mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True):
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def table(title, header, rows):
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(f"\n{title}")
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), flush=True)
