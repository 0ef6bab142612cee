"""Writing to the terminal.

Text from a file or a service is printed literally. It is never read as rich markup, and control characters are escaped.

A run does not depend on anyone reading its output: if the terminal or a pipe is closed, the run continues silently.
"""

from __future__ import annotations

import re
import sys
import textwrap
from collections import Counter
from typing import IO, Any, cast

from rich.console import Console
from rich.text import Text

from .. import OutcomeName, printable
from ..runner.disks import is_disk_full, redirect_to_null

#: The colour of each outcome. Counts of outcomes are listed in this order.
STYLES: dict[OutcomeName, str] = {
    "succeeded": "green",
    "failed": "red",
    "pending": "yellow",
    "not_sent": "cyan",
    "unknown": "magenta",
}
#: Temporarily replaces a space at which a line must not be wrapped. `printable` never leaves this character in text.
_UNBREAKABLE_SPACE = "\0"


class StandardStream:
    """A proxy for the current ``sys.stdout`` or ``sys.stderr`` that discards its output once a write has failed.

    The only write error that it raises is a full disk under standard output, since that may be receiving a result.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(getattr(sys, self._name), attribute)

    def write(self, text: str) -> None:
        stream = getattr(sys, self._name)
        try:
            stream.write(text)
            stream.flush()
        except OSError as error:
            redirect_to_null(stream)
            if self._name == "stdout" and is_disk_full(error):
                raise


STDOUT = cast(IO[str], StandardStream("stdout"))
STDERR = cast(IO[str], StandardStream("stderr"))
out = Console(soft_wrap=True, file=STDOUT)
err = Console(soft_wrap=True, file=STDERR)


def say(*lines: str, style: str = "", console: Console = out, wrap: bool = True) -> None:
    """Print each argument on a line of its own. Pass ``wrap=False`` for text that the user may copy, like a command."""
    for line in lines:
        text = printable(line)
        console.print(Text(_wrap(text, console) if wrap else text, style))


def complain(message: str) -> None:
    """Print a message on standard error, after a red "error:"."""
    line = Text(_wrap(f"error: {printable(message)}", err))
    line.stylize("bold red", 0, len("error:"))
    err.print(line)


def _wrap(text: str, console: Console) -> str:
    """Wrap a long line at spaces if the console is a terminal, which would otherwise break it in the middle of a word.

    Output to a file or a pipe is not wrapped, so that a log can be searched for a whole message.
    """
    if not console.is_terminal or len(text) <= console.width:
        return text
    # Keep a command in backquotes on one line, so that it can be copied.
    text = re.sub("`[^`]*`", lambda command: command[0].replace(" ", _UNBREAKABLE_SPACE), text)
    # Align continuation lines with the text that follows the first line's indent, or its label such as "Journal: ".
    margin = re.match(r"\w+: +| +", text)
    indent = " " * (margin.end() if margin else 0)
    lines = textwrap.fill(text, console.width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return lines.replace(_UNBREAKABLE_SPACE, " ")


def pluralize(number: int, noun: str = "row") -> str:
    """Return a number with its noun, such as "1 row" or "2,500 rows"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def format_counts(counts: Counter[OutcomeName]) -> Text:
    """Return coloured text such as "5 succeeded, 2 failed". Counts of zero are omitted, except that of successes."""
    shown = [name for name in STYLES if counts[name] or name == "succeeded"]
    return Text(", ").join(Text(f"{counts[name]:,} {name.replace('_', ' ')}", STYLES[name]) for name in shown)


def say_counts(label: str, counts: Counter[OutcomeName], label_style: str = "") -> None:
    """Print a label followed by the number of rows with each outcome."""
    out.print(Text.assemble((label, label_style), format_counts(counts)))
