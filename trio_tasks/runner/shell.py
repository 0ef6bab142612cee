"""Quoting an argument for the user's shell, so that a command in our advice can be copied and run."""

from __future__ import annotations

import platform
import re
import shlex


def shell_word(text: str, *, is_an_example: bool = False) -> str:
    """Return the text as one shell argument, in quotes if it needs them.

    An example such as ``'HEADER=mail'`` is always quoted, because what the user puts in its place may have spaces.
    """
    if platform.system() != "Windows":
        return f"'{text}'" if is_an_example else shlex.quote(text)
    if re.fullmatch(r"[\w.:=/\\-]+", text) and not is_an_example:
        return text
    # PowerShell and cmd.exe both understand double quotes, but cmd.exe does not understand single ones.
    return '"' + text.replace('"', '""') + '"'
