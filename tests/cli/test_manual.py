"""The command that begins a page of the manual runs as shown, and prints what the page says."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from trio_tasks.testing import FakeDirectory

DOCS = Path(__file__).parents[2] / "docs"
make_practice_service = runpy.run_path(str(DOCS / "examples/practice_service.py"))["make_service"]


@pytest.mark.parametrize(
    ("page", "make_service", "written", "expected"),
    [
        ("jobs/rows", make_practice_service, "counts.csv", '3,"2","succeeded","{""words"": 2}","",2'),
        ("jobs/files", make_practice_service, "pdfs/b.pdf", "%PDF"),
        ("jobs/exports", make_practice_service, "sales.jsonl", "2500"),
        ("directories/importing", FakeDirectory, "report.csv", '4,"cyd","succeeded"'),
    ],
)
def test_the_first_command_of_a_page(command, leaping_time, tmp_path, page, make_service, written, expected):
    shutil.copytree(DOCS / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "scans").mkdir()
    for name in "a.txt", "b.txt":
        (tmp_path / "scans" / name).write_text(name)
    block = (DOCS / f"{page}.rst").read_text(encoding="utf-8").split("code-block:: console\n\n")[1].split("\n\n")[0]
    typed, *printed = [line.strip() for line in block.splitlines()]
    arguments = shlex.split(re.sub(r"^\$ trio-tasks| --url \S+", "", typed))

    result = command(make_service(), *arguments)

    assert result.exit_code == 0
    assert printed
    assert set(printed) <= set(result.output.splitlines())
    assert expected in (tmp_path / written).read_text(encoding="utf-8")
