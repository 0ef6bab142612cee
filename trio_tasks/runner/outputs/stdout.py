"""Results as lines of JSON on standard output."""

from __future__ import annotations

import io
import json
import shutil
import sys
from typing import IO, TYPE_CHECKING, Any

import attrs

from ... import CannotWrite, FinishedJob, Operation
from ..._files import temporary_file
from ...dialects import Description
from ..disks import give_up_on
from ..profile.code import CONVERTER
from .base import Output

if TYPE_CHECKING:
    from ..run import Run

#: The journal keeps a copy of a result of up to so many bytes.
_LARGEST_COPY = 256 * 1024
_OF_RECORDS = ("jsonl", "csv", "tsv")


class StandardOutput(Output):
    """A result is printed before the journal has it as succeeded, so a kill in between only prints it again.

    Records gather in a temporary file first, so that nothing is printed of a result that turns out not to be whole.
    """

    prints = True

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        operation = run.operation
        description = run.profile.make_dialect().own_description
        is_a_list = description and _has_a_list(description) and operation.returns is Any and not operation.retrieve
        # A terminal would act on some characters that JSON leaves as they are.
        encoder = json.JSONEncoder(ensure_ascii=sys.stdout.isatty())

        def encoded(data: Any) -> bytes:
            return encoder.encode(data).encode(errors="backslashreplace")

        def deliver(file: IO[bytes]) -> Any:
            """Print the JSON, and return what the journal is to keep."""
            file.write(b"\n")
            is_kept = file.tell() <= _LARGEST_COPY or run.options.has_report
            _print(file)
            file.seek(0)
            return json.load(file) if is_kept else None

        async def print_value(job: FinishedJob) -> Any:
            value = await (operation.retrieve(job) if operation.retrieve else job.get(None, operation.returns or Any))
            file = io.BytesIO()
            file.write(encoded(CONVERTER.unstructure(value)))
            return deliver(file)

        async def print_records(job: FinishedJob) -> Any:
            with temporary_file(_LARGEST_COPY) as file:
                file.write(b"[")
                separator = b""
                async with job.records(kind=operation.returns) as records:
                    async for record in records:
                        file.write(separator + encoded(record))
                        separator = b", "
                file.write(b"]")
                return deliver(file)

        return attrs.evolve(operation, retrieve=print_records if is_a_list else print_value)


def _has_a_list(description: Description) -> bool:
    """Whether the result is sure to be records. What ``status.result`` picks from the last poll may be anything."""
    how, status = description.result, description.status
    return bool(how and not status.result and (how.records or (status.result_url and how.format in _OF_RECORDS)))


def _print(file: IO[bytes]) -> None:
    file.seek(0)
    try:
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except OSError as error:
        give_up_on(sys.stdout)
        raise CannotWrite(f"cannot write to standard output: {error.strerror}") from None
