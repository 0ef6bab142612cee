"""Results as lines of JSON on standard output."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, cast

import attrs

from ... import CannotWrite, FinishedJob, Operation
from ..._files import os_errors_as
from ..disks import give_up_on
from ..profile.code import CONVERTER
from .base import Output

if TYPE_CHECKING:
    from ..run import Run

#: The journal keeps a copy of a result of up to so many bytes.
_LARGEST_COPY = 256 * 1024


class StandardOutput(Output):
    """A result is printed before the journal has it as succeeded, so a kill in between only prints it again.

    It gathers in a temporary file first, so that nothing is printed of a result that turns out not to be whole.
    """

    prints = True

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        operation = run.operation
        how = run.profile.make_dialect().result
        is_a_list = how and (how.records or how.format in ("jsonl", "csv", "tsv")) and operation.returns in (None, Any)
        # A terminal would act on some characters that JSON leaves as they are.
        encode = json.JSONEncoder(ensure_ascii=sys.stdout.isatty()).encode

        async def write(job: FinishedJob, write_text: Callable[[str], object]) -> None:
            if operation.retrieve or not is_a_list:
                value = await (
                    operation.retrieve(job) if operation.retrieve else job.get(None, operation.returns or Any)
                )
                write_text(encode(CONVERTER.unstructure(value)))
                return
            write_text("[")
            separator = ""
            async with job.records(kind=cast(type[object], Any)) as records:
                async for record in records:
                    write_text(separator + encode(record))
                    separator = ", "
            write_text("]")

        async def retrieve(job: FinishedJob) -> Any:
            failure = f"cannot write a temporary file in {tempfile.gettempdir()}"
            with os_errors_as(CannotWrite, failure), tempfile.SpooledTemporaryFile(_LARGEST_COPY) as file:
                await write(job, lambda text: file.write(text.encode(errors="backslashreplace")))
                file.write(b"\n")
                is_kept = file.tell() <= _LARGEST_COPY or run.options.has_report
                _print(file)
                file.seek(0)
                return json.load(file) if is_kept else None

        return attrs.evolve(operation, retrieve=retrieve)


def _print(file: IO[bytes]) -> None:
    file.seek(0)
    try:
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except OSError as error:
        give_up_on(sys.stdout)
        raise CannotWrite(f"cannot write to standard output: {error.strerror}") from None
