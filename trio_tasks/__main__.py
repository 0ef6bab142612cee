"""Runs the command line for ``python -m trio_tasks``."""

from .cli import launch

launch()
