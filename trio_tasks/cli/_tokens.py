"""Turning the command's options and environment variables into the headers and the token that requests carry.

Error messages in this module never quote an option's value, since it is likely to be a credential.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from typing import Literal

import attrs
import httpx
import trio

from .. import BearerToken, ClientCredentials, ConfigError, Error
from .._model.settings import TOKEN, fits_a_header
from ..runner.profile.profile import Profile

#: How many seconds ``--token-command`` may take.
_COMMAND_TIMEOUT = 30


class CommandFailed(Error):
    """The ``--token-command`` failed, timed out, or printed no usable token."""


@attrs.frozen(kw_only=True, repr=False)
class TokenOptions:
    """The ``--token-...`` options, which say how to get a token and renew it when it expires."""

    token_url: str | None = None
    token_fields: tuple[str, ...] = ()
    token_secret_in: Literal["body", "basic"] | None = None
    token_command: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.token_url is not None and self.token_command is not None:
            raise ConfigError("give --token-url or --token-command, not both")
        if self.token_url is None and (self.token_fields or self.token_secret_in):
            raise ConfigError("--token-field and --token-secret-in go with --token-url")
        if not all("=" in field[1:] for field in self.token_fields):
            raise ConfigError("--token-field takes NAME=VALUE")

    @property
    def what_to_check(self) -> str:
        """The settings that the user should check if the service answers 401 or 403."""
        if self.token_url:
            return "--token-url, --token-field and what this client id is allowed to do"
        return "--token-command" if self.token_command else "TRIO_TASKS_TOKEN and --header"


def credentials(
    options: TokenOptions, header_lines: tuple[str, ...], profile: Profile, *, needs_secret: bool
) -> tuple[dict[str, str], httpx.Auth | None]:
    """Return the headers and the auth to give to the client. No token is fetched until a request needs one.

    The token comes from the first of these that is present: the ``auth`` of a ``--service`` module, the
    ``--token-...`` options, a ``--header``, and ``TRIO_TASKS_TOKEN``. Combining the ``--token-...`` options with such
    an ``auth``, or with a ``--header`` for the token's own header, raises `ConfigError`.

    A command that sends no requests passes ``needs_secret=False``, so that it works without the client secret.
    """
    headers = dict(map(_parse_header, header_lines))
    token_header = profile.token_header.lower()
    scheme = profile.token_scheme
    if profile.code and profile.code.auth is not None:
        if options.token_url or options.token_command:
            raise ConfigError("the service has an auth of its own, so it cannot go with --token-url or --token-command")
        return headers, profile.code.auth
    if auth := _renewing_auth(options, profile, needs_secret):
        if token_header in headers:
            raise ConfigError(f"--header gives {profile.token_header}, which is where the token goes")
        return headers, auth

    token = _from_environment("TRIO_TASKS_TOKEN").removeprefix(f"{scheme} ")
    if not fits_a_header(token):
        raise ConfigError("TRIO_TASKS_TOKEN has a line break or another character that a header cannot hold")
    if not token or token_header in headers:
        return headers, None
    if token_header == "authorization":
        return {token_header: f"{scheme} {token}".strip(), **headers}, None

    async def fixed_token() -> str:
        return token

    # A `BearerToken` is always masked. A plain header would be masked only if its name looked like a credential's.
    return headers, BearerToken(fixed_token, caller=_hash_caller(token), header=token_header, scheme=scheme)


def _from_environment(name: str) -> str:
    """Return an environment variable without surrounding whitespace, or "" if it is not set."""
    return os.environ.get(name, "").strip()


def _parse_header(line: str) -> tuple[str, str]:
    """Split the value of a ``--header`` option into a lower-case name and a value."""
    name, colon, value = map(str.strip, line.partition(":"))
    if not (colon and TOKEN.fullmatch(name) and fits_a_header(value)):
        raise ConfigError('--header takes "Name: value", in ASCII and on one line')
    return name.lower(), value


def _renewing_auth(options: TokenOptions, profile: Profile, needs_secret: bool) -> httpx.Auth | None:
    """Return the auth for ``--token-command`` or ``--token-url``, or None if neither option was given."""
    header = profile.token_header
    scheme = profile.token_scheme
    command = options.token_command
    if command is not None:
        fetch_token = functools.partial(_run_token_command, command)
        return BearerToken(fetch_token, caller=_hash_caller(command), header=header, scheme=scheme)
    if options.token_url is None:
        return None
    client_id = _from_environment("TRIO_TASKS_CLIENT_ID")
    secret = _from_environment("TRIO_TASKS_CLIENT_SECRET")
    if not client_id:
        raise ConfigError("--token-url needs TRIO_TASKS_CLIENT_ID in the environment")
    if needs_secret and not secret:
        raise ConfigError("--token-url needs TRIO_TASKS_CLIENT_SECRET in the environment")
    return ClientCredentials(
        options.token_url,
        client_id,
        secret,
        fields=dict(field.split("=", 1) for field in options.token_fields),
        secret_in=options.token_secret_in or "body",
        header=header,
        scheme=scheme,
    )


def _hash_caller(text: str) -> str:
    """Hash a token or a token command, to give the journal a value by which it can recognise the same caller.

    The hash is slow on purpose. A command may contain a password, which must not be cheap to guess from a journal.
    """
    return hashlib.scrypt(os.fsencode(text), salt=b"trio-tasks caller", n=2**14, r=8, p=1, dklen=16).hex()


async def _run_token_command(command: str) -> tuple[str, float | None]:
    """Run a shell command, and return the token that it prints and the token's lifetime in seconds, if known.

    The command prints either a bare token, or a JSON object with ``access_token`` and perhaps ``expires_in``.
    """
    with trio.move_on_after(_COMMAND_TIMEOUT) as timeout:
        process = await trio.run_process(command, shell=True, capture_stdout=True, capture_stderr=True, check=False)
    if timeout.cancelled_caught:
        raise CommandFailed(f"--token-command did not end within {_COMMAND_TIMEOUT} s")
    if process.returncode:
        message = f"--token-command ended with exit code {process.returncode}"
        if error_lines := process.stderr.decode(errors="replace").strip().splitlines():
            message += f": {error_lines[-1]}"
        raise CommandFailed(message)
    output = process.stdout.decode(errors="replace").strip()
    if not output.startswith("{"):
        return output, None
    try:
        reply = json.loads(output)
        return reply["access_token"], reply.get("expires_in")
    except (ValueError, KeyError):
        raise CommandFailed("--token-command must print a token, or JSON with an access_token") from None
