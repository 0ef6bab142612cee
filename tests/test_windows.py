"""What Windows does otherwise, apart from the rules for files that ``tests/windows`` imposes."""

import os
import platform
import sqlite3
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from trio_tasks._files import path_from
from trio_tasks._journal import access
from trio_tasks.importing import load_service
from trio_tasks.runner.inputs.base import file_name
from trio_tasks.runner.shell import shell_word


def test_the_rules_for_files_are_in_force_exactly_when_they_are_asked_for(tmp_path):
    with (tmp_path / "a").open("w"):
        try:
            (tmp_path / "a").replace(tmp_path / "b")
        except PermissionError:
            is_refused = True
        else:
            is_refused = False
    assert is_refused == ("WINDOWS_RULES" in os.environ) == hasattr(sys, "has_windows_rules")


def test_a_journal_on_a_share_has_a_uri_that_sqlite_takes(tmp_path, monkeypatch):
    """On Linux, a path that begins with two slashes leads to the same file as one with one."""
    sqlite3.connect(tmp_path / "a #1.journal").close()
    monkeypatch.setattr(access, "Path", PureWindowsPath)
    uri = access.read_only_uri(f"/{tmp_path}/a #1.journal".replace("/", "\\"))
    with closing(sqlite3.connect(uri, uri=True)) as db:
        assert db.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)
    assert access.read_only_uri(r"C:\a b\j") == "file:///C:/a%20b/j?mode=ro"


def test_a_file_on_another_drive_is_known_by_its_whole_path(tmp_path, monkeypatch):
    def relpath(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr(os.path, "relpath", relpath)
    assert path_from(Path(), tmp_path / "a.docx") == str(tmp_path / "a.docx")


@pytest.mark.parametrize(
    ("text", "word"), [(r"C:\Users\a\j.journal", r"C:\Users\a\j.journal"), ("Is Active=active", '"Is Active=active"')]
)
def test_advice_is_quoted_for_its_shells(monkeypatch, text, word):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert shell_word(text) == word


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_profile_that_powershell_has_saved_is_read(tmp_path, encoding):
    (path := tmp_path / "p.toml").write_bytes('request.path = "/caf\u00e9"\r\n'.encode(encoding))
    assert load_service(str(path))[0].path == "/caf\u00e9"


@pytest.mark.parametrize(
    ("key", "name"), [("CON", "%43ON"), ("nul.x", "%6Eul.x"), ("conrad", "conrad"), ("a.", "a%2E")]
)
def test_no_result_is_named_like_a_device(key, name):
    assert file_name(key) == name
