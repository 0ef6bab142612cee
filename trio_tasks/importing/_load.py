"""Finding a profile by its name, and filling in its settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import attrs
import jmespath

from .. import ConfigError, Operation, dialects, read_settings
from . import _template as template
from ._profile import Column, Profile
from ._rows import fold

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("profiles").glob("*.toml"))}

#: The tables that are sent as they are written, and where a column's value can go instead.
_LITERAL = {
    "constants": "To send a column, describe the request under [body]",
    "request.headers": "A header is the same for every row",
    "request.chunks.beside": "These fields are the same for every row",
    "request.chunks.form": "These fields are the same for every row",
}


def load_profile(name: str, settings: Mapping[str, str], key: str | None = None) -> Profile:
    """Load a built-in profile or a file, with its ``${settings}`` filled in and its key perhaps replaced."""
    if name not in BUILT_IN and not name.lower().endswith(".toml"):
        raise ConfigError(f"there is no profile {name!r}; name a .toml file or one of {', '.join(BUILT_IN)}")
    path = BUILT_IN.get(name) or Path(name)

    def fill_in(table: dict[str, Any]) -> dict[str, Any]:
        _check_settings(table.get("settings", {}), settings)
        _check_literals(table)
        if isinstance(table.get("dialect"), str) and table["dialect"].lower().endswith(".toml"):
            table["dialect"] = str(path.parent / table["dialect"])
        filled: dict[str, Any] = _substitute(table, {**settings, "key": str(key or table.get("key"))})
        return filled

    try:
        profile = read_settings(Profile, path, edit=fill_in)
        profile.make_dialect()
        key = key or profile.key
        return _keyed_by(profile, key) if key else profile
    except ConfigError as error:
        raise ConfigError(f"profile {name}: {error}") from None


def load_service(profile: str, **settings: str) -> tuple[Operation[Any, Any], dialects.Dialect]:
    """Return the operation and the dialect of a built-in profile or a ``.toml`` file. An item is a request's JSON."""
    loaded = load_profile(profile, settings)
    operation = loaded.make_operation(Any)
    if loaded.body is not None and loaded.request:  # There are no columns here, so go by the fields that they fill.

        def by_fields(path: str) -> str:
            return re.sub(r"{([^{}]+)}", lambda found: f"{{{template.field_of(loaded.body, found[1])}}}", path)

        lookup = loaded.request.lookup and attrs.evolve(
            loaded.request.lookup, path=by_fields(loaded.request.lookup.path)
        )
        operation = attrs.evolve(operation, path=by_fields(loaded.request.path), lookup=lookup)
    return operation, loaded.make_dialect()


def _check_settings(declared: object, given: Mapping[str, str]) -> None:
    if not isinstance(declared, dict):
        raise ConfigError("settings must be a table")
    if unknown := sorted(given.keys() - declared.keys()):
        raise ConfigError(f"it has no setting {unknown[0]!r}; its settings are: {', '.join(declared) or 'none'}")
    for setting, meaning in declared.items():
        if not given.get(setting):
            raise ConfigError(f"it needs --set {setting}=... ({meaning})")


def _check_literals(table: dict[str, Any]) -> None:
    """This comes before the settings are filled in, so that one can hold anything."""
    columns = table["columns"] if isinstance(table.get("columns"), dict) else {}
    for where, advice in _LITERAL.items():
        if found := template.seeming_placeholder(jmespath.search(where, table), columns):
            raise ConfigError(
                f"{where}: {found} would be sent as it is written. {advice}. "
                "For one value for the whole run, declare it under [settings] and write ${name}"
            )


def _keyed_by(profile: Profile, key: str) -> Profile:
    """Make the key a required column, under the profile's own name for it."""
    columns = profile.columns
    name = next((name for name in columns if fold(key) in map(fold, (name, *columns[name].aliases))), None)
    if not (name := name or profile.field_for_other(key)):
        raise ConfigError(f"key: {key!r} is not one of its columns, which are {', '.join(columns)}")
    return attrs.evolve(
        profile, key=name, columns={**columns, name: attrs.evolve(columns.get(name, Column()), required=True)}
    )


def _substitute(value: Any, settings: Mapping[str, str], name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _substitute(one, settings, key) for key, one in value.items()}
    if isinstance(value, list):
        return [_substitute(one, settings, name) for one in value]

    def fill(match: re.Match[str]) -> str:
        if match[1] not in settings:
            raise ConfigError(f"{name} uses {match[0]}, which is not under [settings]")
        return quote(settings[match[1]], safe="", errors="replace") if name == "path" else settings[match[1]]

    return re.sub(r"\$\{(\w+)\}", fill, value) if isinstance(value, str) else value
