"""Tickets: plain values that let any process find a job again.

Users and journals store tickets as JSON, so the field names of these classes are a file format. Every release must be
able to read the tickets of earlier releases.
"""

from __future__ import annotations

import base64
import json
import re
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from .errors import ProtocolError, TicketError
from .masking import Mask, strip_url_secrets
from .secret_names import is_among
from .types.conversion import STRICT, structure

VERSION = 1
Out_co = TypeVar("Out_co", covariant=True, default=Any)
_GZIP_MAGIC = b"\x1f\x8b"


@attrs.frozen(repr=False)
class KeptPage:
    """A page that was fetched from a finished job's result URL, but could not be delivered to the caller.

    The job's `Ticket` keeps the page for a later try, because the service may serve it only once.
    """

    headers: dict[str, str]
    content: bytes


@attrs.frozen
class Ending:
    """A ticket's copy of the job's final poll, kept because some services let a final status be read only once.

    ``status``, ``code``, ``headers`` and ``url`` are the poll's reply. Most other fields are our interpretation of that
    reply. A later run interprets the reply again, since the user may have corrected the settings for reading
    this service's replies in the meantime.
    """

    #: The JSON body of the final poll.
    status: Any = None
    #: The link to the result. If ``value`` is set too, ``value`` is the first page and this links to the second.
    link: str | None = None
    #: The result, if the final poll contained it.
    value: Any = None
    #: The service's warnings about the job.
    warnings: tuple[str, ...] = ()
    #: The message, HTTP status and error code of a failed job with many items. Its result must still be read, because
    #: that may say what became of each item.
    failure: tuple[str, int | None, str | None] | None = None
    #: Whether the service said that some of the job's work failed.
    is_partial: bool = False
    #: False if the service only gave a link and never said "finished". The link may lead to a status or a login page.
    is_confirmed: bool = True
    #: Whether masking changed ``status``, ``value`` or ``link``, so that they differ from what the service sent.
    is_masked: bool = False
    #: Only tickets from release 0.3.0, which have no ``headers``, set this. It names whatever showed that ``value`` is
    #: only the first page, such as "Link header".
    page_marker: str | None = None
    #: The links to the files of a result that consists of several files. They are used instead of ``link``.
    parts: tuple[str, ...] | None = None
    #: The values remembered from the reply to the submission, such as the job's id. The settings for fetching the
    #: result can refer to them as ``job``.
    job: Any = None
    #: Whether ``value`` is already the item's final result, so that there is no job to poll and nothing to fetch. That
    #: is so if the result came from a journal, or from looking the item up at the service.
    is_settled: bool = False
    #: The HTTP status of the final poll.
    code: int = 200
    #: The reply headers of the final poll.
    headers: dict[str, str] = attrs.field(factory=dict, eq=False, repr=False)
    #: The URL of the final poll.
    url: str | None = attrs.field(default=None, eq=False, repr=False)
    #: The reply to ``link``, if it was fetched but could not be delivered.
    kept_page: KeptPage | None = attrs.field(default=None, repr=False)

    def masked(self, mask: Mask) -> Ending:
        """Return a copy with its secrets hidden, which is safe to store in a ticket."""
        # The value is often the very same object as the status. In that case we mask it only once.
        bodies = [self.status] if self.value is self.status else [self.status, self.value]
        mask = mask.knowing(bodies).for_storing()
        masked_bodies = mask.copy_with(uses_references=True).data(bodies)
        status = masked_bodies[0]
        value = masked_bodies[-1]
        if self.warnings or self.failure:
            mask = mask.with_secrets_of_reply(self.status)

        # A data: link holds the result itself, in Base64. It cannot be masked, so we drop it if it has a secret.
        link_content = _decode_data_link(self.link or "")
        link = self.link if mask.text(link_content) == link_content else ""

        # `kept_page` has the bytes of a page of the result. We cannot mask them, so we drop it if it may have a secret.
        kept_page = None
        if self.kept_page and not _may_contain_a_secret(self.kept_page.content, mask):
            kept_page = KeptPage(mask.headers(self.kept_page.headers), self.kept_page.content)

        return attrs.evolve(
            self,
            link=link,
            headers=mask.headers(self.headers),
            url=mask.text(self.url) if self.url else self.url,
            kept_page=kept_page,
            status=status,
            value=value,
            warnings=tuple(map(mask.line, self.warnings)),
            failure=_mask_failure(*self.failure, mask) if self.failure else None,
            is_masked=self.is_masked or (status, value, link) != (self.status, self.value, self.link),
        )


def _mask_failure(message: str, status: int | None, code: str | None, mask: Mask) -> tuple[str, int | None, str | None]:
    """Hide the secrets in a failed job's message and error code.

    The code can quote a secret too, since we take it from fields such as ``error``, which may hold a whole sentence.
    """
    masked_code = mask.line(code) if code and not mask.withholds else None
    return mask.line(message), status, masked_code


def _decode_data_link(link: str) -> str:
    """Return the text inside a Base64 ``data:`` link, or "" if the link is of another kind or is malformed."""
    head, _, content = link.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        return ""
    try:
        return base64.b64decode(content).decode(errors="replace")
    except ValueError:
        return ""


def _may_contain_a_secret(content: bytes, mask: Mask) -> bool:
    """Return True if ``content`` has a secret's value or name in it, or if we cannot tell."""
    # We cannot search gzipped content, or search for a secret whose value we no longer know.
    if mask.withholds or content.startswith(_GZIP_MAGIC):
        return True
    text = content.decode(errors="replace")
    if mask.text(text) != text:
        return True
    is_binary = "\0" in text
    words = () if is_binary else set(re.findall(r"[\w-]+", text))
    return any(is_among(word, mask.names) for word in words)


@attrs.frozen(repr=False)
class Ticket(Generic[Out_co]):
    """Everything that is needed to wait for a job, in this process or another.

    The client makes tickets, and you pass them on unchanged. For example::

        text = (await client.submit(create_user, ada)).to_json()
        # Later, perhaps in another process:
        user = await client.wait(create_user, Ticket.from_json(text))

    A ticket contains none of your credentials. It does contain the service's links, and some services sign their links.
    The type parameter is the job's result type, as in ``Ticket[User]``.

    :param dialect: The name of the dialect that can poll the job.
    :param url: The URL at which the job is polled.
    :param memory: Anything else that the dialect needs to remember about the job, as JSON.
    :param ending: A masked copy of the job's final poll, if the job has ended.
    :param keys: For a chunk (a job with many items), each item's value of ``Matching.item_key``. Each is None if
        the job's result is not matched to its items by key.
    :param position: The index of this ticket's item within its chunk.
    :param journal_key: The item's key in the journal, if the ticket came from a call that had a journal.
    :param journal_attempt: The journal's identifier for the submission that started this job.
    :param unmasked_ending: ``ending`` with its secrets intact, for a ``wait`` in the process that received it.
        `to_json` never writes it.
    """

    dialect: str
    url: str
    memory: dict[str, Any] = attrs.field(factory=dict, hash=False)
    ending: Ending | None = attrs.field(default=None, hash=False, kw_only=True)
    keys: tuple[str | None, ...] = attrs.field(default=(), hash=False, kw_only=True)
    position: int = attrs.field(default=0, kw_only=True)
    journal_key: str | None = attrs.field(default=None, eq=False, kw_only=True)
    journal_attempt: str | None = attrs.field(default=None, eq=False, kw_only=True)
    unmasked_ending: Ending | None = attrs.field(default=None, eq=False, kw_only=True)

    def __repr__(self) -> str:
        return f"<Ticket {self.dialect} {strip_url_secrets(self.url)!r}>"

    def for_item(self, position: int | None) -> Ticket[Out_co]:
        # Return the ticket for one item of the job, without `unmasked_ending`, which is the final poll with its secrets
        # intact. Outcomes, events and journal readers get this copy. (A docstring would put this internal method in the
        # API reference.)
        return attrs.evolve(self, position=position or 0, unmasked_ending=None)

    def to_json(self) -> str:
        """Return the ticket as versioned JSON, which every later release can read."""
        data = {"version": VERSION, "dialect": self.dialect, "url": self.url, "memory": self.memory}
        if self.ending:
            data["ending"] = attrs.asdict(self.ending, recurse=False, filter=_differs_from_default)
        if self.keys:
            data |= {"keys": self.keys, "position": self.position}
        if self.journal_key is not None:
            data |= {"journal_key": self.journal_key, "journal_attempt": self.journal_attempt}
        return json.dumps(data, default=STRICT.unstructure)

    @classmethod
    def from_json(cls, text: str | bytes) -> Ticket[Out_co]:
        """Read a ticket from JSON. Raise `TicketError` if the JSON is not a ticket, is damaged, or is too new.

        :param text: What `to_json` returned, in this release or an earlier one.
        """
        try:
            data = json.loads(text)
            version = data["version"]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise TicketError("this is not a ticket: expected the JSON that Ticket.to_json() writes") from None
        if version != VERSION:
            raise TicketError(
                f"this ticket has format {version!r} and this release reads format {VERSION}; upgrade trio-tasks"
            )
        try:
            ticket: Ticket[Out_co] = structure(STRICT, data, cls)
        except ProtocolError as error:
            raise TicketError(f"this ticket is damaged: {error}") from None
        item_count = len(ticket.keys) or 1
        if not 0 <= ticket.position < item_count:
            raise TicketError("this ticket is damaged: its position lies outside its chunk")
        return ticket


def _differs_from_default(field: attrs.Attribute[Any], value: object) -> bool:
    return value != field.default
