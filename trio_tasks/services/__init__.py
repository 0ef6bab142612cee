"""Ready-made support for particular services. Each module provides an ``operation`` and a ``dialect``."""

from . import anthropic, openai

__all__ = ["anthropic", "openai"]
