"""The types and the one operation of the reference service, which is a user directory."""

from __future__ import annotations

from typing import Any, Self

import attrs

from . import Mask, Operation, make_converter

__all__ = ["NewUser", "User", "create_user"]

_CONVERTER = make_converter()
_MASK = Mask(frozenset({"password"}))


def _masked_repr(extra: dict[str, Any]) -> str:
    """Return the ``repr`` of a user's extra fields, with any password among them hidden."""
    return repr(_MASK.data(extra))


@attrs.frozen
class NewUser:
    """A user to create.

    :param username: The user's login name.
    :param mail: The user's email address.
    :param password: The user's initial password, if any. It is treated as a secret.
    :param extra: Any other fields to send. They go at the top level of the JSON, next to ``username``.
    """

    username: str
    mail: str
    password: str | None = attrs.field(default=None, repr=False)
    extra: dict[str, Any] = attrs.field(factory=dict, hash=False, repr=_masked_repr)

    def _to_json_(self) -> dict[str, Any]:
        standard = {"username": self.username, "mail": self.mail}
        if self.password is not None:
            standard["password"] = self.password
        if not self.extra:
            return standard
        # The standard fields appear twice so that they come first in the JSON and also win over an extra of that name.
        return {**standard, **_CONVERTER.unstructure(self.extra), **standard}


@attrs.frozen
class _RequiredUserFields:
    """The fields that every user from the service must have. Converting a reply to this class validates them."""

    id: int | str
    username: str
    mail: str


@attrs.frozen
class User:
    """A user that exists at the service.

    :param id: The service's id for the user.
    :param username: The user's login name.
    :param mail: The user's email address.
    :param extra: All the other fields that the service returned.
    """

    id: int | str
    username: str
    mail: str
    extra: dict[str, Any] = attrs.field(factory=dict, hash=False, repr=_masked_repr)

    @classmethod
    def _from_json_(cls, data: Any) -> Self:
        required = _CONVERTER.structure(data, _RequiredUserFields)
        extra = {name: value for name, value in data.items() if name not in ("id", "username", "mail")}
        return cls(required.id, required.username, required.mail, extra)

    def _to_json_(self) -> dict[str, Any]:
        return {**self.extra, "id": self.id, "username": self.username, "mail": self.mail}


#: Creates a user with ``POST /users``. It does not assume that the service supports idempotency keys or a lookup. If
#: yours does, add them with `attrs.evolve`.
create_user = Operation("POST", "/users", takes=NewUser, returns=User, secrets=["password"])
