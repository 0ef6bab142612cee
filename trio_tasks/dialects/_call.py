"""The value by which a dialect asks the client to make a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs


@attrs.frozen
class Call:
    """A request for the client to make.

    :param method: The HTTP method.
    :param url: The absolute URL.
    :param json: The JSON body, or None for no body.
    :param headers: Extra headers. Like the client's own headers, they are sent only to trusted origins.
    :param is_public: Whether the request must be sent without credentials, even if the URL's origin is trusted.
    """

    method: str
    url: str = attrs.field(repr=False)
    json: Any = None
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)
    is_public: bool = attrs.field(default=False, kw_only=True)
