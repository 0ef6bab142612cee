"""The plain value that finds a job again."""

from __future__ import annotations

import base64
import json
import re
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from .errors import ProtocolError, TicketError
from .masking import Mask, bare_urls
from .secret_names import is_among
from .types.conversion import STRICT, structure

VERSION = 1
Out_co = TypeVar("Out_co", covariant=True, default=Any)


@attrs.frozen(repr=False)
class KeptPage:
    """The reply to an ending's ``link``, which could not be delivered. The service may not give it again."""

    headers: dict[str, str]
    content: bytes


@attrs.frozen
class Ending:
    """What the poll that saw a job finish had to say, kept since a status may be readable only once.

    ``status``, ``code``, ``headers`` and ``url`` are that reply. The other fields are how a dialect read it. A later
    run reads it afresh, since its description may have been corrected.
    """

    status: Any = None
    #: Where the result is. If there is a value too, that is its first page, and this is the next.
    link: str | None = None
    value: Any = None
    warnings: tuple[str, ...] = ()
    #: The message, HTTP status and code, if the job failed and its items are still to be told apart.
    failure: tuple[str, int | None, str | None] | None = None
    #: Whether some of the job's work went wrong.
    is_partial: bool = False
    #: False if a link is all that the service has said, so that it may lead to a status or a login page.
    is_confirmed: bool = True
    #: Whether masking has altered this copy.
    is_masked: bool = False
    #: Release 0.3.0 kept no headers. It put here the name of what said that ``value`` is only a first page.
    page_marker: str | None = None
    #: The links to a result that has several parts, in place of ``link``.
    parts: tuple[str, ...] | None = None
    #: What a description's ``[result]`` sees as ``job``.
    job: Any = None
    #: Whether ``value`` is the item's own result, which has been read already: from a journal, or by a lookup.
    is_settled: bool = False
    code: int = 200
    headers: dict[str, str] = attrs.field(factory=dict, eq=False, repr=False)
    url: str | None = attrs.field(default=None, eq=False, repr=False)
    kept_page: KeptPage | None = attrs.field(default=None, repr=False)

    def masked(self, mask: Mask) -> Ending:
        """Return a copy that is fit to be stored in a ticket."""
        # The value is often the whole status, which need not be masked twice.
        said = [self.status] if self.value is self.status else [self.status, self.value]
        mask = mask.knowing(said).for_storing()
        masked = mask.but(refers=True).data(said)
        status, value = masked[0], masked[-1]
        if self.warnings or self.failure:
            mask = mask.hearing(self.status)
        in_the_link = _content_of(self.link or "").decode(errors="replace")
        link = "" if mask.text(in_the_link) != in_the_link else self.link
        page = self.kept_page
        if page and not (mask.withholds or _holds_a_secret(page.content, mask)):
            page = KeptPage(mask.headers(page.headers), page.content)
        else:
            page = None
        return attrs.evolve(
            self,
            link=link,
            headers=mask.headers(self.headers),
            url=self.url and mask.text(self.url),
            kept_page=page,
            status=status,
            value=value,
            warnings=tuple(map(mask.line, self.warnings)),
            failure=(mask.line(self.failure[0]), *self.failure[1:]) if self.failure else None,
            is_masked=self.is_masked or (status, value, link) != (self.status, self.value, self.link),
        )


def _content_of(link: str) -> bytes:
    """Return what a ``data:`` link in Base64 holds. Any other link holds nothing."""
    head, _, content = link.partition(",")
    try:
        return base64.b64decode(content) if head.startswith("data:") and head.endswith(";base64") else b""
    except ValueError:
        return b""


def _holds_a_secret(content: bytes, mask: Mask) -> bool:
    """Whether content may have a secret in it: a known value, or in text a name that a secret goes by."""
    text = content.decode(errors="replace")
    names = () if "\0" in text else set(re.findall(r"[\w-]+", text))
    is_packed = content.startswith(b"\x1f\x8b")
    return is_packed or mask.text(text) != text or any(is_among(name, mask.names) for name in names)


@attrs.frozen(repr=False)
class Ticket(Generic[Out_co]):
    """All that is needed to wait for a job, in this process or another.

    A ticket holds none of your credentials. It does hold the service's links, which some services sign.
    ``Ticket[User]`` is that of a job whose result is a ``User``. The client makes tickets; pass them on as they are.

    :param dialect: The name of the dialect that can read the job.
    :param url: Where the job is polled.
    :param memory: Whatever else the dialect must remember, as JSON.
    :param ending: What the service said when the job ended, if it has.
    :param keys: For a chunk, the ``item_key`` of each item, or None where entries are not matched by key.
    :param position: The place of this ticket's item in its chunk.
    :param journal_key: The key of the item's record, if the ticket came from a call with a journal.
    :param journal_attempt: That record's mark for the submission that started this job.
    :param unmasked_ending: The ending with its secrets, for a ``wait`` in the process that got it. It is never written.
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
        return f"<Ticket {self.dialect} {bare_urls(self.url)!r}>"

    def for_item(self, position: int | None) -> Ticket[Out_co]:
        # Return the copy that an outcome, an event or a reader of the journal gets.
        return attrs.evolve(self, position=position or 0, unmasked_ending=None)

    def to_json(self) -> str:
        """Return versioned JSON that every later release can read."""
        data = {"version": VERSION, "dialect": self.dialect, "url": self.url, "memory": self.memory}
        if self.ending:
            ending = attrs.asdict(self.ending, recurse=False, filter=lambda field, value: value != field.default)
            data["ending"] = ending
        if self.keys:
            data |= {"keys": self.keys, "position": self.position}
        if self.journal_key is not None:
            data |= {"journal_key": self.journal_key, "journal_attempt": self.journal_attempt}
        return json.dumps(data, default=STRICT.unstructure)

    @classmethod
    def from_json(cls, text: str | bytes) -> Ticket[Out_co]:
        """Read a ticket, or raise `TicketError`.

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
        if not 0 <= ticket.position < (len(ticket.keys) or 1):
            raise TicketError("this ticket is damaged: its position lies outside its chunk")
        return ticket
