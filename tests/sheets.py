import contextlib
import re
import zipfile

import openpyxl
import trio

from trio_tasks.directory.diff import UpdateOptions
from trio_tasks.directory.profile import DirectoryProfile
from trio_tasks.directory.rules import DirectoryRules
from trio_tasks.runner.inputs.sheet import RowFile
from trio_tasks.runner.outputs.base import Output
from trio_tasks.runner.profile.load import load_profile as load
from trio_tasks.runner.run import Run, RunOptions
from trio_tasks.testing import FakeDirectory

from .support import connect


def load_profile(name, settings, key=None, **options):
    return load(name, settings, key, kind=DirectoryProfile, **options)


def check(path, profile="users", sheet=None, encoding=None, key=None, hidden=None, renames=(), settings=None):
    """Return the bodies that would be sent and the problems, each by row number."""
    loaded = load_profile(str(profile), settings or {}, key)
    file = RowFile(path, sheet=sheet, encoding=encoding, hidden=hidden, renames=renames)

    async def main():
        async with connect(FakeDirectory()) as client:
            run = Run(file, loaded, Output(), DirectoryRules(loaded, UpdateOptions()), client, RunOptions())
            with contextlib.closing(run.table) as table:
                await run.check(print)
                return {item.number: item.body for item in table.to_send()}, dict(table.problems())

    return trio.run(main)


def sheet_of(path, rows, *edits, **cells):
    """Save a workbook of one sheet. ``cells`` gives number formats by address, and each edit takes the sheet."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, code in cells.items():
        book.active[address].number_format = code
    for edit in edits:
        edit(book.active)
    book.save(path)
    return path


def merge(*areas):
    return lambda sheet: [sheet.merge_cells(area) for area in areas]


def hide_row(number, **how):
    return lambda sheet: [setattr(sheet.row_dimensions[number], *one) for one in (how or {"hidden": True}).items()]


def hide_column(letter, **how):
    return lambda sheet: [setattr(sheet.column_dimensions[letter], *one) for one in (how or {"hidden": True}).items()]


def rewrite(path, member, old, new):
    """Make a workbook say what openpyxl cannot."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[member], count = re.subn(old, new, parts[member])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def profile_of(folder, text=""):
    (path := folder / "p.toml").write_text(f'request.path = "/x"\n{text}')
    return path
