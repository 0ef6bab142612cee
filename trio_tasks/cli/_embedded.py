"""The ``demo`` and ``serve`` commands, which run the fake user directory of `trio_tasks.testing` in this process."""

from __future__ import annotations

import itertools
import random
import signal
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from .. import ConfigError
from ..directory.profile import DirectoryProfile
from ..runner.inputs.sheet import RowFile
from ..runner.profile.load import load_profile
from ..testing import FakeDirectory, faults, serve
from ._run import OK, UNSETTLED, Options, Service, send
from ._terminal import pluralize, say

_DEMO_FILE = Path(__file__).with_name("demo.csv")


async def demo() -> int:
    """Import the sample file into a fake directory, with a temporary journal. Return the exit code."""
    directory = FakeDirectory(duration=lambda _: random.uniform(0.1, 0.6))
    with tempfile.TemporaryDirectory() as folder:
        async with serve(directory) as url:
            say(f"Importing a sample file, with some mistakes in it, into a fake service at {url}", style="bold")
            service = Service(url=url, profile=load_profile("users", {}, kind=DirectoryProfile))
            options = Options(service=service, input=RowFile(_DEMO_FILE), journal=Path(folder, "demo.journal"))
            exit_code = await send(options, advise=False)
    # Some of the sample's rows are meant to fail, so only an interrupted or unfinished import counts as an error.
    if exit_code >= UNSETTLED:
        return exit_code
    say("", "To import a file of your own, with the columns username and mail:", style="bold")
    say(
        "  trio-tasks import users.csv --url https://directory.example.org --report report.csv",
        "Add --dry-run to check it first. `trio-tasks serve` gives you a service to practise on.",
    )
    return OK


async def run_service(directory: FakeDirectory, port: int, outage_period: float | None) -> int:
    """Serve a fake directory until SIGINT or SIGTERM arrives, then print what it created. Return the exit code."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        try:
            async with serve(directory, port=port) as url:
                say(
                    f"Serving on {url}",
                    f"Try: trio-tasks import users.csv --url {url}    (GET /users lists them; Ctrl-C stops)",
                )
                signal_number = await _wait_for_signal(signals, directory, outage_period)
        except OSError as error:
            raise ConfigError(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
    created = len(directory.users)
    duplicates = created - len({user["username"] for user in directory.users})
    say(f"Created {pluralize(created, 'user')}, with {pluralize(duplicates, 'duplicate')}.")
    return 128 + signal_number


async def _wait_for_signal(signals: AsyncIterator[int], directory: FakeDirectory, outage_period: float | None) -> int:
    """Return the number of the next signal. Until it arrives, take the directory down for a tenth of each period.

    The outages alternate between a gateway's 502, and the 404 of an ingress that has lost its routes.
    """
    outages = itertools.cycle([faults.bad_gateway(), faults.reply(404, text="404 page not found")])
    while outage_period:
        directory.outage(next(outages), outage_period / 10, after=outage_period * 0.9)
        with trio.move_on_after(outage_period):
            return await anext(signals)
    return await anext(signals)
