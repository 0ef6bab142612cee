"""Evaluating a profile's JMESPath expressions on data whose shape has not been checked."""

from __future__ import annotations

from typing import Any

from ... import ProtocolError
from ..._model.expressions import search


def evaluated(expression: str | None, data: object) -> Any:
    """Return the expression's value, or None if there is no expression or the data has the wrong shape for it."""
    try:
        return search(expression, data)
    except ProtocolError:
        return None
