"""Fake services with scripted faults, for testing code that uses trio_tasks.

`FakeDirectory` is a ready-made service, and `FakeService` is the base class for writing your own. `faults` has the
things that you can make go wrong, and `serve` puts a fake on a real socket.
"""

from . import faults
from ._directory import FakeDirectory, FakeJob
from ._server import serve
from ._service import FakeService, Stage

__all__ = ["FakeDirectory", "FakeJob", "FakeService", "Stage", "faults", "serve"]
