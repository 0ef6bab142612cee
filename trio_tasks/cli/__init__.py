"""The ``trio-tasks`` command line.

`_commands` defines the commands and parses their options. `_run` carries out ``import``, ``run`` and ``status``,
`_records` carries out ``show`` and ``forget``, `_cancel` carries out ``cancel``, and `_embedded` carries out ``demo``
and ``serve``. The other modules handle credentials, terminal output and report files.
"""

import gc

from ._commands import main

__all__ = ["launch", "main"]


def launch() -> None:
    """Run the command line as the main program of a process. Unlike `main`, this also tunes the garbage collector."""
    # With its default settings, the cycle collector takes a tenth of a run's CPU time. Most of that goes on scanning
    # imported modules and the jobs in flight, which are not garbage.
    gc.freeze()
    gc.set_threshold(5000)
    main(prog_name="trio-tasks")
