"""Loading a profile: finding it by its name, filling in its ``${settings}``, and checking it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import attrs
import jmespath

from ... import ConfigError, services
from ..._model import idempotency, templates
from ..._model.plain_data import as_list, as_object
from ..._model.settings import build, read_toml
from ...files.rows import fold
from .checks import check_has_a_body
from .code import ServiceCode, load_code
from .profile import Column, Profile
from .template import seeming_placeholders

ProfileT = TypeVar("ProfileT", bound=Profile)
#: The path of each built-in profile, by name, in alphabetical order.
BUILT_IN = dict(sorted((path.stem, path) for path in Path(__file__).with_name("built_in").glob("*.toml")))

_SETTING = re.compile(r"\$\{(\w+)\}")


@attrs.frozen
class SuppliedColumns:
    """The columns that an input supplies by itself when there is no file of rows, such as each file's ``name``."""

    columns: Mapping[str, Column] = attrs.field(factory=dict)
    #: The column that is the key. It takes the place of any ``key`` in the profile.
    key: str | None = None


def load_profile(
    name: str | None,
    settings: Mapping[str, str],
    key: str | None = None,
    *,
    kind: type[ProfileT],
    code: ServiceCode | None = None,
    given: SuppliedColumns | None = None,
    declared: Mapping[str, Sequence[str]] | None = None,
) -> ProfileT:
    """Load and check a profile. Raise `ConfigError`, with the profile's name in its message, for any mistake.

    :param name: The name of a built-in profile, or the path of a ``.toml`` file. It may be None if ``code`` defines a
        whole operation, and each setting then becomes a field of every request.
    :param settings: The values of the profile's ``${settings}``.
    :param key: The column to use as the key, in place of the profile's own.
    :param kind: The class to create: `Profile`, or a subclass that has further tables.
    :param code: The Python code that ``--service`` names.
    :param given: The columns that the input supplies by itself, if it is not a file of rows.
    :param declared: Names to add to the profile's lists, under the keys ``secrets`` and ``not_secret``.
    """
    if name is not None and name not in BUILT_IN and not name.lower().endswith(".toml"):
        raise ConfigError(f"there is no profile {name!r}; name a .toml file or one of {', '.join(BUILT_IN)}")
    try:
        table = _read(name, settings)
        for option, names in (declared or {}).items():
            table[option] = [*as_list(table.get(option)), *names]
        if given:
            table.pop("key", None)
            table["key_is_case_sensitive"] = True
            key = given.key
        profile = _build_profile(kind, table, settings, key, code, given.columns if given else {})
        if key := key or profile.key:
            profile = _with_key(profile, key)
        profile.check()
        _check_sends_the_input(profile, given)
    except ConfigError as error:
        raise ConfigError(f"profile {name}: {error}" if name else str(error)) from None
    return profile


def _read(name: str | None, settings: Mapping[str, str]) -> dict[str, Any]:
    """Return a profile's parsed TOML. With no name, make up a profile that sends each setting as a constant field."""
    if name is None:
        constants = {setting: f"${{{setting}}}" for setting in settings}
        return {"other_columns": "keep", "settings": dict.fromkeys(settings, ""), "constants": constants}
    path = BUILT_IN.get(name, Path(name))
    table = read_toml(path)
    dialect = table.get("dialect")
    if isinstance(dialect, str) and dialect.lower().endswith(".toml"):  # Its path is relative to the profile's folder.
        table["dialect"] = str(path.parent / dialect)
    return table


def _build_profile(
    kind: type[ProfileT],
    table: dict[str, Any],
    settings: Mapping[str, str],
    key: str | None,
    code: ServiceCode | None,
    given: Mapping[str, Column],
) -> ProfileT:
    """Fill the settings into a profile's parsed TOML, and convert it into an instance of ``kind``."""
    _check_settings(table.get("settings", {}), settings)
    _check_chunk_fields(table)
    _copy_into_body(table)
    if "code" in table or table.get("service") not in (None, *services.__all__):
        raise ConfigError(f"service must be one of {', '.join(services.__all__)}; other code is named with --service")
    if "service" in table:
        code = load_code(table["service"]).extended_by(code)
    columns = [*as_object(table.get("columns")), *given]
    placeholders = {*columns, "row_id", idempotency.KEY, *(f"{name}:base64" for name in columns)}
    filled = _substitute(table, {**settings, "key": str(key or table.get("key"))}, placeholders)
    defaults = code.defaults if code else {}
    profile = build(kind, defaults | filled | {"code": code})
    return attrs.evolve(profile, columns={**profile.columns, **given}, given=(*given,))


def _copy_into_body(table: dict[str, Any]) -> None:
    """Store ``[form]`` or ``request.content`` as the profile's ``body``, so that it is filled in like a JSON body."""
    request = as_object(table.get("request"))
    bodies = [table[name] for name in ("body", "form") if name in table]
    if "content" in request:
        bodies.append({"content": request["content"]})
    if len(bodies) > 1:
        raise ConfigError("a request has one of [body], [form] and request.content")
    if bodies:
        table["body"] = bodies[0]
    # A form sets its own Content-Type, which for a multipart form has to include the boundary.
    if "form" in table and isinstance(request.get("headers"), dict):
        request["headers"] = {name: text for name, text in request["headers"].items() if name.lower() != "content-type"}


def _check_settings(declared: object, settings: Mapping[str, str]) -> None:
    """Raise `ConfigError` unless the user has set exactly the settings that the profile's ``[settings]`` declares."""
    if not isinstance(declared, dict):
        raise ConfigError("settings must be a table")
    if unknown := settings.keys() - declared.keys():
        raise ConfigError(f"it has no setting {min(unknown)!r}; its settings are: {', '.join(declared) or 'none'}")
    for setting, meaning in declared.items():
        if not settings.get(setting):
            raise ConfigError(f"it needs --set {setting}=... ({meaning})")


def _check_chunk_fields(table: dict[str, Any]) -> None:
    """Raise `ConfigError` for a ``{placeholder}`` in a field that is sent once for a whole job of many rows.

    No single row could fill it. Only the idempotency key is allowed, since that belongs to the job.

    This check runs before the settings are filled in, so that a setting's value may contain braces.
    """
    for where in "request.chunks.beside", "request.chunks.form":
        for name in seeming_placeholders(jmespath.search(where, table)):
            if name != idempotency.KEY:
                raise ConfigError(
                    f"{where}: {{{name}}} would be sent as it is written. These fields are the same for every row. "
                    "For one value for the whole run, declare it under [settings] and write ${name}"
                )


def _check_sends_the_input(profile: Profile, given: SuppliedColumns | None) -> None:
    """Raise `ConfigError` if the requests would contain nothing from the input's rows or files."""
    if not (given or templates.names(profile.request_table.path)):
        check_has_a_body(profile, "nothing of a row would be sent; ")
    if profile.given and not profile.code and set(profile.given).isdisjoint(profile.named):
        key = profile.key
        raise ConfigError(f'it sends nothing of the {key}s; add [form] with {key} = "{{{key}}}", or request.content')


def _with_key(profile: ProfileT, key: str) -> ProfileT:
    """Return the profile with this column required, and as its key. ``key`` may be an alias or an undeclared name."""
    columns = profile.columns
    matches = (name for name, column in columns.items() if fold(key) in map(fold, (name, *column.aliases)))
    # A ``[body]`` decides by itself what is sent, so with one, the key may be any column of the file, sent or not.
    undeclared = key if profile.body is not None else profile.field_for_other(key)
    name = next(matches, undeclared)
    if not name:
        raise ConfigError(f"key: {key!r} is not one of its columns, which are {', '.join(columns)}")
    column = attrs.evolve(columns.get(name, Column()), required=True)
    return attrs.evolve(profile, key=name, columns={**columns, name: column})


def _substitute(
    value: object, settings: Mapping[str, str], placeholders: Collection[str], path: tuple[str, ...] = ()
) -> Any:
    """Apply `_substitute_in_text` to every string in a TOML value. ``path`` holds the keys that lead to the value."""
    if isinstance(value, dict):
        return {key: _substitute(child, settings, placeholders, (*path, key)) for key, child in value.items()}
    if isinstance(value, list):
        return [_substitute(child, settings, placeholders, path) for child in value]
    if isinstance(value, str):
        return _substitute_in_text(value, settings, placeholders, path)
    return value


def _substitute_in_text(
    text: str, settings: Mapping[str, str], placeholders: Collection[str], path: tuple[str, ...]
) -> str:
    """Replace each ``${setting}`` in the string at this path of a profile, and escape braces that are not placeholders.

    A setting's value is always literal text, so it is percent-encoded in a URL path and its braces are doubled in a
    template. A constant or a header is a template only if it names one of the ``placeholders``. Any other braces in it
    are literal too, as they are when a header holds JSON.
    """
    is_header = path[:2] == ("request", "headers")
    is_constant = path[0] == "constants"
    if is_header or is_constant:
        is_template = templates.is_template(_SETTING.sub("", text), placeholders.__contains__)
    else:
        is_template = path[0] in ("request", "update", "links") and "body" in path and "chunks" not in path
        is_template |= path[0] == "body"

    def value_of(match: re.Match[str]) -> str:
        setting = settings.get(match[1])
        if setting is None:
            raise ConfigError(f"{path[-1]} uses {match[0]}, which is not under [settings]")
        if path[-1] in ("path", "current_path"):
            return quote(setting, safe="", errors="replace")
        return templates.escaped(setting) if is_template else setting

    text = _SETTING.sub(value_of, text)
    # Literal braces must be doubled only in text that will later be filled in as a template. Every constant will be,
    # but a header will be only if it has something like {name} in it.
    would_be_filled = templates.is_header_template(text) if is_header else is_constant
    return templates.escaped(text) if would_be_filled and not is_template else text
