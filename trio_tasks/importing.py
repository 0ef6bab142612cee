"""The importer's public functions: reading rows from CSV, JSON and xlsx files, and loading a profile from Python."""

from pathlib import Path
from typing import Any

from . import Operation, dialects
from .directory.profile import DirectoryProfile
from .files.read import read_rows
from .files.rows import FileError, Row
from .runner.profile.load import load_profile
from .runner.profile.operation import operation_of

__all__ = ["FileError", "Row", "load_service", "read_rows"]


def load_service(profile: str, **settings: str) -> tuple[Operation[Any, Any], dialects.Dialect]:
    """Load a profile, and return the operation and the dialect that it describes.

    The operation does not map rows to requests as the command line does: each item is the JSON to send.

    :param profile: The name of a built-in profile, or the path of a ``.toml`` file.
    :param settings: Values for the profile's ``${name}`` settings, like those that ``--set`` gives on the command line.
    """
    loaded = load_profile(profile, settings, kind=DirectoryProfile)
    return operation_of(loaded, Path(), of_rows=False), loaded.make_dialect()
