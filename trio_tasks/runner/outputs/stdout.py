"""The output of a single job with neither ``--save`` nor ``--output``: one line of JSON on standard output."""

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
from ..disks import redirect_to_null
from ..profile.code import CONVERTER
from .base import Output

if TYPE_CHECKING:
    from ..run import Run

#: The journal keeps a copy of a printed result if it has at most this many bytes, or if a report needs it.
_LARGEST_COPY = 256 * 1024
#: The result formats that always hold a list of result records.
_RECORD_FORMATS = ("jsonl", "csv", "tsv")


class StandardOutput(Output):
    """Prints each result as JSON.

    A result is printed before the journal records its success. If the process is killed in between, the next run
    prints the result again, so it is never lost.
    """

    prints = True

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        operation = run.operation
        description = run.profile.make_dialect().own_description
        # JSON allows unescaped non-ASCII control characters, and a terminal would act on some of them. So for a
        # terminal we escape everything that is not ASCII.
        encoder = json.JSONEncoder(ensure_ascii=sys.stdout.isatty())

        def encode(data: object) -> bytes:
            return encoder.encode(data).encode(errors="backslashreplace")

        def deliver(file: IO[bytes]) -> Any:
            """Print the JSON that has been written to the file, and return the value for the journal to keep."""
            file.write(b"\n")
            is_kept = file.tell() <= _LARGEST_COPY or run.options.has_report
            _print_file(file)
            file.seek(0)
            return json.load(file) if is_kept else None

        async def print_value(job: FinishedJob) -> Any:
            """Load the whole result into memory, and print it."""
            if operation.retrieve:
                value = await operation.retrieve(job)
            else:
                value = await job.get(None, operation.returns or Any)
            file = io.BytesIO()
            file.write(encode(CONVERTER.unstructure(value)))
            return deliver(file)

        async def print_records(job: FinishedJob) -> Any:
            """Print a list of result records of any size.

            The records are gathered in a temporary file, so that nothing is printed if the result proves incomplete.
            """
            with temporary_file(_LARGEST_COPY) as file:
                file.write(b"[")
                separator = b""
                async with job.records(kind=operation.returns) as records:
                    async for record in records:
                        file.write(separator + encode(record))
                        separator = b", "
                file.write(b"]")
                return deliver(file)

        can_stream = description and _is_a_list(description) and operation.returns is Any and not operation.retrieve
        return attrs.evolve(operation, retrieve=print_records if can_stream else print_value)


def _is_a_list(description: Description) -> bool:
    """Return True if the description of a service's protocol guarantees that each job's result is a list of records."""
    result = description.result
    # ``status.result`` picks the result out of the last poll, and that could be any JSON value.
    if not result or description.status.result:
        return False
    return bool(result.records or (description.status.result_url and result.format in _RECORD_FORMATS))


def _print_file(file: IO[bytes]) -> None:
    """Copy a whole file to standard output, or raise `CannotWrite`."""
    file.seek(0)
    try:
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except OSError as error:
        redirect_to_null(sys.stdout)
        raise CannotWrite(f"cannot write to standard output: {error.strerror}") from None
