"""Reading the files that people really have. The command line's checks and profiles live here too."""

from .formats.read import read_rows
from .formats.rows import FileError, Row
from .profile.load import load_service

__all__ = ["FileError", "Row", "load_service", "read_rows"]
