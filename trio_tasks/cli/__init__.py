"""The ``trio-tasks`` command."""

import gc

from ._commands import main

__all__ = ["launch", "main"]


def launch() -> None:
    """Run the command as a process of its own."""
    # The cycle collector would take a tenth of a run's CPU, mostly to look at modules and at the jobs in flight.
    gc.freeze()
    gc.set_threshold(5000)
    main(prog_name="trio-tasks")
