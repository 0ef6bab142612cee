"""The real command, with the built-in SCIM profile, on the simulated machine and network."""

import csv
import json
from unittest import mock

import attrs
import trio

from trio_tasks.cli import _run
from trio_tasks.directory import finder
from trio_tasks.directory.diff import UpdateOptions
from trio_tasks.runner.inputs.sheet import RowFile

from ...sheets import load_profile
from ..command import run_command
from ..network import Network
from .world import COLUMNS

PROFILE = load_profile("scim", {})
_LIKE_SUCCESS = "empty", "nothing to poll"  # In place of a write's reply, nobody could tell these from the real one.


class DirectoryNetwork(Network):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        #: The keys of the people whose creation has met a fault.
        self.doubted = set()

    def _fault(self, request):
        world, run, fault = self._service.world, self._run, None
        share = 0.4 if request.method == world.aimed_at else world.fault_share
        if run.outage and 0 <= trio.current_time() - self._began - run.outage[1] < run.outage[2]:
            fault = run.outage[0]
        elif not run.is_calm and self._draw.random() < share:
            fault = self._draw.choice(world.faults)
        if fault == "short" or (fault in _LIKE_SUCCESS and request.method != "GET"):
            return None
        if fault and request.method == "POST":
            self.doubted.add(json.loads(request.content)["userName"])
        return fault


async def run_once(run, sheet, network, machine):
    file, report = machine.folder.parent / "people.csv", machine.folder / "report.jsonl"
    with file.open("w", newline="") as text:
        csv.writer(text).writerows([["username", *COLUMNS], *([key, *row.values()] for key, row in sheet.items())])
    limits = attrs.evolve(PROFILE.limits, max_in_flight=run.max_in_flight, give_up_after=run.give_up_after)
    profile = attrs.evolve(PROFILE, limits=limits)
    options = _run.Options(
        input=RowFile(file),
        service=_run.Service(url="http://service.test", profile=profile),
        journal=machine.folder / "journal",
        report=report,
        update_options=UpdateOptions(
            update=run.update, adopt=run.adopt, links=run.links, unlink=run.unlink, recheck=run.recheck
        ),
        limit=run.limit,
        is_status=run.command == "status",
        quiet=True,
    )
    command = getattr(_run, "send" if run.command == "run" else run.command)
    with mock.patch.object(finder, "_FEWEST_TO_LIST", run.fewest_to_list):
        return await run_command(command, options, run, network, machine)
