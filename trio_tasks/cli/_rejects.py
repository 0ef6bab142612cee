"""The rows that need correcting, as a file to hand back. Once corrected, it imports as it is."""

from __future__ import annotations

import contextlib
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import ConfigError
from ..importing._disks import TemporaryFolderError
from ..importing._handed_back import REASON
from ._report import check_output_path, replacing

Reject = tuple[dict[str, Any], str]
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_rejects_path(path: Path, *others: Path, is_json: bool) -> None:
    check_output_path(path, "the rejects", *others)
    if path.suffix.lower() != (suffix := ".jsonl" if is_json else ".xlsx"):
        raise ConfigError(f"for this input, the name of the rejects must end in {suffix}, and {path} does not")


def write_rejects(path: Path, headers: list[str], rejects: Iterable[Reject]) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(draft, headers, rejects)
        else:
            with draft.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(cells | {REASON: reason}) + "\n" for cells, reason in rejects)


def _write_workbook(path: Path, headers: list[str], rejects: Iterable[Reject]) -> None:
    import openpyxl  # It is slow to import.

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Rejected")

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", value) or None)
        text.data_type, text.number_format = "s", "@"  # Never a formula, and 007 survives being typed again.
        return text

    # A zip file that fails half way complains again when it is collected, so it is made in memory.
    packed = io.BytesIO()
    try:
        sheet.append([cell(header) for header in [*headers, REASON]])
        for cells, reason in rejects:
            sheet.append([*(cell(cells.get(header, "")) for header in headers), cell(reason)])
        sheet.close()
    except OSError as error:  # openpyxl keeps the sheet in a temporary file.
        with contextlib.suppress(Exception):  # The same goes for that file.
            sheet.close()
        raise TemporaryFolderError.of(error) from None
    book.save(packed)
    path.write_bytes(packed.getbuffer())
