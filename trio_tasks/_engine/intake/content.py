"""Computing an item's *content*: a digest of everything that is sent for the item, except its secrets.

A journal stores this digest, and compares it on a rerun to notice that the item has been edited. It is part of the
journal's format, so any change to what goes into it needs a new ``RULE`` in ``_journal/identity.py``.
"""

from __future__ import annotations

import contextlib
from typing import Any

from ..._journal.identity import body_as_json, content_with, digest_of_item, digests_of_sources
from ..._model.body import Body
from ..._model.idempotency import without_key
from ..._model.items import ItemWithColumns
from ..._model.operation import sent_value, value_of
from ..endpoint import Endpoint
from ..item import Item

#: An item's digest must not depend on its secrets, so we build the request body for it from a copy of the item with one
#: of these in place of each secret. We try the empty string first, so that an item whose secret the user has since
#: blanked keeps its digest. The second is for a ``body`` function that refuses an empty secret.
_FILLERS = "", "A-stand-in-for-1-secret"


class ItemDigester:
    """Computes the digest of each of an operation's items, by which a journal notices that an item has been edited."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        operation = endpoint.operation
        secrets = endpoint.secrets
        self._placeholders = [name for name in operation.placeholders if secrets.placeholders.get(name) != "secret"]
        self._credentials = endpoint.target.secret_values
        # When many items are sent in one request (a chunk), its body can have fixed fields beside the array of items.
        # They count towards each item's digest, so that changing one counts as editing every item.
        self._chunk_settings = None
        if operation.chunks:
            self._chunk_settings = secrets.settings_without_secrets(
                without_key(operation.chunks.beside), self._credentials
            )

    async def digest(self, item: Item) -> str:
        """Return a digest of the item's JSON, its body and files, and its values in the path and the headers."""
        secrets = self._endpoint.secrets
        fields, body = self._without_secrets(item)
        extras: list[object] = []
        settings = self._chunk_settings
        if body:
            extras += await digests_of_sources(body.sources)
            secret_values = item.secrets.values + self._credentials
            public_body = {
                name: secrets.settings_without_secrets(section, secret_values, item.secrets.public)
                for name, section in body_as_json(body).items()
            }
            settings = [public_body, body.content_type]
        # A placeholder can also be filled from an attribute of the item that is not in its JSON.
        for name in self._placeholders:
            if sent_value(name, item.fields) is None:
                attribute = value_of(name, None, item.given)
                if attribute is not None:
                    extras.append(attribute)
        return content_with(digest_of_item(secrets.fields_without_secrets(item.given, fields), extras, settings))

    def _without_secrets(self, item: Item) -> tuple[Any, Body | None]:
        """Return the JSON and the body that the item would have if its secrets were empty.

        The item's digest is made from these, and must not depend on its secrets. Removing them from the finished
        request is not enough: the operation's ``body`` function may have encoded one, say in Base64, and a table row
        with a password may get a whole JSON object that it would otherwise lack. So we build the request again, from a
        copy of the item that has no secrets.
        """
        assert item.request
        endpoint = self._endpoint
        given = item.given
        make_body = endpoint.operation.body
        # The caller's code may raise anything when it is given an item without its secrets.
        if isinstance(given, ItemWithColumns):
            with contextlib.suppress(Exception):
                blank_row = given.without_secrets()
                if blank_row is not given:
                    fields = endpoint.fields_of(blank_row)
                    return fields, endpoint.with_plain_json(make_body(blank_row)) if make_body else None
        elif make_body and item.secrets.values:
            for filler in _FILLERS:
                with contextlib.suppress(Exception):
                    blank_item = endpoint.secrets.blanked(given, filler)
                    if blank_item is not given:
                        return item.fields, endpoint.with_plain_json(make_body(blank_item))
        # Fall back on the real request. `digest` still removes the secrets that it can recognise there.
        return item.fields, item.request.upload
