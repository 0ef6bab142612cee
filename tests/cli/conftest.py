import functools
import signal

import pytest
from click.testing import CliRunner

import trio_tasks
from trio_tasks.cli import _run, main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run the command in this process and in ``tmp_path``, with a transport that stands for http://service.test."""
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def run(transport, *arguments):
        monkeypatch.setattr(_run, "open_client", functools.partial(trio_tasks.open_client, transport=transport))
        return CliRunner().invoke(main, [*map(str, arguments), "--url", "http://service.test"], catch_exceptions=False)

    yield run
    signal.signal(signal.SIGTERM, handler)
