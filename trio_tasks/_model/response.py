"""The copy of an HTTP reply that is attached to an error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

#: The largest body, in bytes, that a `Response` keeps. Searching a larger body for secrets would take too long.
LARGEST_BODY = 256 * 1024


@attrs.frozen
class Response:
    """The HTTP reply that caused an `Error`, with each secret replaced by ``***``.

    :param status: The HTTP status.
    :param headers: The headers, with their names in lower case.
    :param body: The body as parsed JSON, or as text if it is not JSON. It is None if the body is larger than 256 KiB.
    """

    status: int
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: Any = attrs.field(repr=False)
    # A `Mask` stores the masked headers and body here as one string. The next mask searches this string, which is
    # much faster than walking through the JSON again.
    _masked_text: str | None = attrs.field(default=None, init=False, repr=False, eq=False)
