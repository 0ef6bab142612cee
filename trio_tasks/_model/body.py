"""The body of a request, described with the same argument names that httpx uses."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from .errors import ConfigError

#: Content to upload: either the bytes themselves, or the file to read them from.
Source: TypeAlias = bytes | Path


@attrs.frozen(kw_only=True, repr=False)
class Body:
    """The body of a request: JSON (``json``), a form (``data`` and ``files``), or raw bytes (``content``).

    Mixing the three kinds raises `ConfigError`. A `~pathlib.Path` is streamed from disk, and is read again if the
    request is repeated. For example, this operation takes paths and uploads each in a multipart form::

        Operation("POST", "/convert", body=lambda path: Body(data={"to": "pdf"}, files={"file": path}))

    :param json: Anything that the client's converter can turn into JSON.
    :param data: The fields of a form. The form is multipart if there are also ``files``.
    :param files: The files of a multipart form, by field name. Each is a source (a path or bytes), ``(name, source)``
        or ``(name, source, content_type)``.
    :param content: A path or bytes to send unchanged as the whole body.
    :param content_type: The media type of ``content``.
    """

    json: Any = None
    data: Mapping[str, str] = attrs.field(factory=dict)
    files: Mapping[str, Source | tuple[str, Source] | tuple[str, Source, str]] = attrs.field(factory=dict)
    content: Source | None = None
    content_type: str = "application/octet-stream"

    def __attrs_post_init__(self) -> None:
        kinds_used = [self.json is not None, bool(self.data or self.files), self.content is not None]
        if sum(kinds_used) > 1:
            raise ConfigError("a Body has json, or data and files, or content, and not several of these")
        for source in self.sources:
            if not isinstance(source, Source):
                raise ConfigError("a Body's files and content must be a Path or bytes; use Path(name) or text.encode()")

    @property
    def uploads(self) -> dict[str, tuple[str, Source] | tuple[str, Source, str]]:
        """``files``, with a file name for each. A bare path uses its own name, and bare bytes use the field's name."""
        return {
            field: file if isinstance(file, tuple) else (getattr(file, "name", field), file)
            for field, file in self.files.items()
        }

    @property
    def sources(self) -> list[Source]:
        """Every path or bytes object that this body sends, whether as ``content`` or among its ``files``."""
        if self.content is not None:
            return [self.content]
        return [upload[1] for upload in self.uploads.values()]
