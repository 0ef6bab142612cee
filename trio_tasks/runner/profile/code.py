"""Services that are written in Python: the built-in ones, and the user's own that ``--service`` names."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import cattrs

from ... import ConfigError, Error, InvalidItem, Mask, Operation, dialects, make_converter, services
from ..item import RowItem

#: Converts between JSON and the classes that a service's code uses for its items and results.
CONVERTER = make_converter()
#: The async functions of an `Operation` that a module may add to a profile.
_STEPS = "prepare", "find", "retrieve"
#: The source files that ``--service`` has loaded. A traceback through one of them is a crash in the user's code.
_user_files: set[str | None] = set()


@attrs.frozen
class ServiceCode:
    """What a service's module defines: either a whole operation and its dialect, or just additions to a profile."""

    #: The module's operation, or None if the module only adds to a profile.
    operation: Operation[Any, Any] | None
    #: The dialect that goes with `operation`.
    dialect: dialects.Dialect | None
    #: The functions for the operation, by the names of `Operation`'s arguments.
    functions: dict[str, Any]
    #: The module's ``auth``, which should be an ``httpx.Auth``, or None.
    auth: Any = attrs.field(repr=False)
    #: The module's defaults for the profile keys ``token_header`` and ``token_scheme``.
    defaults: dict[str, str]

    def extended_by(self, other: ServiceCode | None) -> ServiceCode:
        """Return this code with the additions of another module. If that has a whole operation, it replaces this."""
        if other is None:
            return self
        if other.operation:
            return other
        functions = self.functions | other.functions
        return ServiceCode(self.operation, self.dialect, functions, other.auth, self.defaults | other.defaults)


class ServiceCrashed(Error):
    """The user's own ``--service`` code has raised an exception."""

    #: The lines of the exception's traceback that are in the user's own files.
    lines: list[str]

    @classmethod
    def of(cls, error: Exception, mask: Mask) -> ServiceCrashed | None:
        """Wrap an exception that the user's code caused, with secrets masked. Return None for any other exception."""
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _user_files]
        # If a user's function has the wrong parameters, calling it raises TypeError with no frame in the user's file.
        # So once any user code has been loaded, we blame it for every TypeError.
        may_be_a_bad_signature = _user_files and isinstance(error, TypeError)
        if not (frames or may_be_a_bad_signature):
            return None
        crash = cls(mask.text(f"--service raised {type(error).__name__}: {error}"))
        crash.lines = "".join(traceback.format_list(frames)).splitlines()
        return crash


def load_code(name: str) -> ServiceCode:
    """Load a service's code. ``name`` is a built-in service, an importable module, or the path of a ``.py`` file."""
    defined = vars(getattr(services, name) if name in services.__all__ else _import_user_code(name))
    operation = defined.get("operation")
    dialect = defined.get("dialect")
    auth = defined.get("auth")
    functions = {step: defined[step] for step in _STEPS if step in defined}
    if isinstance(operation, Operation) and isinstance(dialect, dialects.Dialect):
        functions = {argument: getattr(operation, argument) for argument in (*_STEPS, "body", "idempotency_field")}
    elif operation or dialect or not (functions or auth):
        raise ConfigError(
            f"--service {name} must define `operation`, an Operation, and `dialect`, such as dialects.Http(); "
            "or, to go with a profile, any of `prepare`, `retrieve` and `auth`"
        )
    elif not all(map(inspect.iscoroutinefunction, functions.values())):
        raise ConfigError(f"--service {name} must define {' and '.join(functions)} with `async def`")
    defaults: dict[str, str] = {key: defined[key] for key in ("token_header", "token_scheme") if key in defined}
    return ServiceCode(operation, dialect, functions, auth, defaults)


def _import_user_code(name: str) -> ModuleType:
    """Import the user's module or ``.py`` file, or raise `ConfigError`.

    As with the ``python`` command, a file can import what lies beside it, and a module may lie in the current folder.
    """
    try:
        if name.endswith(".py"):
            sys.path.append(str(Path(name).parent.resolve()))
            spec = importlib.util.spec_from_file_location("trio_tasks_service", name)
            assert spec
            assert spec.loader
            module = importlib.util.module_from_spec(spec)
            sys.modules[spec.name] = module
            spec.loader.exec_module(module)
        else:
            sys.path.append(str(Path.cwd()))
            module = importlib.import_module(name)
        # The module may have imported its functions from other files, which then count as the user's code too.
        steps = filter(inspect.isfunction, map(vars(module).get, _STEPS))
        _user_files.update([module.__file__, *map(inspect.getfile, steps)])
    except OSError as error:
        raise ConfigError(f"--service: cannot read {error.filename or name}: {error.strerror}") from None
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise ConfigError(f"--service {name} cannot be imported: {type(error).__name__}: {error}") from None
    return module


def as_item(fields: Any, takes: Any) -> Any:
    """Convert a row's JSON to the type that an operation takes, or raise `InvalidItem`."""
    try:
        return fields if takes in (Any, None) else CONVERTER.structure(fields, takes)
    except (cattrs.BaseValidationError, ValueError, TypeError) as error:
        reason = "; ".join(cattrs.transform_error(error))
        raise InvalidItem(f"the row is no {getattr(takes, '__name__', takes)}: {reason}") from None


class _JobWithItems:
    """A proxy for the job object that a service's function receives. It converts rows into the service's own items."""

    def __init__(self, job: Any, item_of: Callable[[RowItem], Any]) -> None:
        self._job = job
        self._item_of = item_of

    @property
    def item(self) -> Any:
        row = self._job.item
        return None if row is None else self._item_of(row)

    @property
    def items(self) -> list[Any]:
        return list(map(self._item_of, self._job.items))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)


def for_rows(functions: dict[str, Any], item_of: Callable[[RowItem], Any]) -> dict[str, Any]:
    """Wrap a service's functions so that they receive ``item_of(row)`` wherever the client passes a `RowItem`."""

    def wrap(name: str, function: Callable[..., object]) -> Callable[..., object]:
        if name in _STEPS:
            return lambda job: function(_JobWithItems(job, item_of))
        # ``body`` takes an item, and ``idempotency_field`` takes an item and the idempotency key.
        return lambda row, *key: function(item_of(row), *key)

    return {name: wrap(name, function) for name, function in functions.items() if callable(function)}
