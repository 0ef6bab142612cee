"""The arguments and return values of an operation's ``prepare``, ``find`` and ``retrieve`` functions."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import attrs
from typing_extensions import TypeForm

from .body import Body
from .reply import Reply

T = TypeVar("T")
RecordFormat: TypeAlias = Literal["json", "jsonl", "csv", "tsv"]
BeforeSaving: TypeAlias = Callable[[Path, Path], Awaitable[object]]
Headers: TypeAlias = Mapping[str, str] | None


@attrs.frozen(kw_only=True, repr=False)
class Start:
    """The request that starts a job, as returned by an operation's ``prepare`` function.

    The client sends this request itself. Unlike the requests that ``prepare`` makes, it is not safe to repeat, so
    if its reply is lost, the client cannot tell whether the job started and cannot simply send it again.

    :param method: The HTTP method. The default is the operation's method.
    :param path: A path below the base URL. The default is the operation's path, with its ``query``.
    :param body: The request's body.
    :param headers: Headers to send in addition to the operation's headers.
    :param remember: Plain JSON that lets ``find`` identify this job, such as the id of an uploaded file. It is stored
        before the request is sent, so it must not contain a secret.
    """

    method: str | None = None
    path: str | None = None
    body: Body = attrs.field(factory=Body)
    headers: Mapping[str, str] = attrs.field(factory=dict)
    remember: Mapping[str, Any] = attrs.field(factory=dict)


class Requester(Protocol):
    """The way for ``prepare``, ``find`` and ``retrieve`` functions to make requests of their own."""

    async def request(self, method: str, url: str, body: Body | None = None, *, headers: Headers = None) -> Reply:
        """Make a request and return its 2xx reply, or raise an `Error` if the service refuses it.

        The request is retried after temporary errors, so it must be safe to repeat.

        :param method: The HTTP method.
        :param url: A path below the base URL, or a link from the service, such as a signed upload link.
        :param body: The request's body, if it has one.
        :param headers: Headers to send in addition to the client's headers.
        """
        ...


class Draft(Requester, Protocol):
    """The argument of an operation's ``prepare`` function: a job that has not been started yet.

    For example, this function uploads the items as a file, and returns the request that starts a job for the file::

        async def prepare(draft):
            upload = await draft.request("POST", "/files", draft.body)
            file = {"file_id": upload.json()["id"]}
            return Start(body=Body(json=file), remember=file)
    """

    @property
    def items(self) -> list[Any]:
        """The job's items, as you passed them. There is exactly one unless the operation has ``chunks``."""

    @property
    def fields(self) -> list[Any]:
        """The job's items, each converted to JSON."""

    @property
    def body(self) -> Body:
        """The body that would be sent without ``prepare``. A job with many items has them in ``Chunks.format``."""


class LostJob(Requester, Protocol):
    """The argument of an operation's ``find`` function: a job that may exist, because its `Start` got no reply."""

    @property
    def remembered(self) -> Mapping[str, Any]:
        """The value that ``prepare`` gave as ``remember`` in the job's `Start`."""


class FinishedJob(Requester, Protocol):
    """The argument of an operation's ``retrieve`` function: a job whose result is ready to be read.

    Requests made through this object obey the client's limits, its rules for links and the job's deadline, and are
    retried if they break off. A relative link is resolved against the URL that was polled. If a link from the job's
    status has expired, the client polls again to get a fresh link. If one of these methods raises an `Error` and
    ``retrieve`` lets it propagate, the job's outcome is `Pending`.

    Pass None as the link to make `get`, `download` or `records` read the job's own result, as set out by the
    ``[result]`` table of the service's description. That includes every page, and every file of a multi-part result.

    For example, to save each result instead of loading it into memory::

        async def retrieve(job):
            return await job.download(None, f"{job.item['name']}.csv")
    """

    @property
    def status(self) -> Any:
        """The JSON body of the reply that said the job had finished."""

    @property
    def result_url(self) -> str | None:
        """The absolute link to the result, if the service gave one."""

    @property
    def item(self) -> Any:
        """The item, as you passed it.

        It is None if the operation has ``chunks`` (many items in a job), in `Client.resume`, and in a `Client.wait`
        that was given no ``item``.
        """

    @property
    def key(self) -> str | None:
        """The item's key in the journal, even in ``resume``. It is None with no journal, or in a job of many items."""

    @property
    def keys(self) -> tuple[str | None, ...]:
        """For a job with many items, each item's value of ``Matching.item_key``, in the order of sending."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The headers of the last reply to `get`, `download` or `records`, with lower-case names."""

    async def get(self, url: str | None, returns: TypeForm[T], *, headers: Headers = None) -> T:
        """GET a link and return the converted reply. The reply must not exceed the client's ``max_reply_bytes``.

        :param url: The link, or None for the job's own result.
        :param returns: The type to convert the reply to.
        :param headers: Headers to add to each request.
        """
        ...

    async def download(
        self,
        url: str | None,
        path: str | os.PathLike[str],
        *,
        headers: Headers = None,
        add_suffix: bool = False,
        before_saving: BeforeSaving | None = None,
    ) -> Path:
        """Save a link's content, however large, and return the path where it was saved.

        The file appears complete or not at all, even on cancellation, and replaces any existing file. The pages of a
        paged result are joined into one file. If the result is a list of files, the path becomes a folder.

        :param url: The link, or None for the job's own result.
        :param path: Where to save the content.
        :param headers: Headers to add to each request.
        :param add_suffix: Whether to append the file suffix for the content type, such as ``.csv``, to the path.
        :param before_saving: An async function to call just before the finished temporary file is moved to the final
            path. Its arguments are the final path and the temporary path. It may raise `CannotWrite`.
        """
        ...

    def records(
        self,
        url: str | None = None,
        kind: TypeForm[T] = ...,
        *,
        format: RecordFormat | None = None,
        headers: Headers = None,
    ) -> AbstractAsyncContextManager[AsyncIterator[T]]:
        """Iterate over the records of a result of any size, following its links to further pages.

        The result may be JSON Lines, CSV, TSV or a JSON array, and may be gzipped. Each page is saved to a temporary
        file before it is read, so a broken connection neither repeats nor loses a record. For example::

            async with job.records() as records:
                async for record in records:
                    ...

        :param url: The link, or None for the job's own result.
        :param kind: The type to convert each record to. By default the records are plain JSON.
        :param format: The result's format. By default it is taken from the content type or the link's suffix. Failing
            that, a page that begins with ``[`` is read as ``json``, and any other page as ``jsonl``.
        :param headers: Headers to add to each request.
        """
        ...
