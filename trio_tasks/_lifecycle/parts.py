"""How the state of an amendment changes the journal's `Parts` of the item that is being amended.

A part is a named piece of an item, such as a row's cell. An amendment goes through the transition table like any other
item, but it is never resumed. Instead the caller compares each part that is in doubt with the service again, because
the part may have been edited in the meantime.
"""

from __future__ import annotations

from collections.abc import Mapping

from .._model.amendments import Amendment, Parts
from .._model.errors import AlreadyExists
from .._model.outcomes import OutcomeName
from .._model.plain_data import without_nulls
from .states import FailedState, State, SucceededState, Unsent


def is_done(state: State) -> bool:
    """Return True if an amendment (a request to change an existing item) in this state has had its effect.

    "Already exists" counts as done. A service may answer that when we add a user to a group that the user is in.
    """
    match state:
        case SucceededState() | FailedState(error=AlreadyExists()):
            return True
    return False


def after(parts: Parts, amendment: Amendment, state: State, why: str, doubted_before: Mapping[str, str]) -> Parts:
    """Return the journal's record of an item's ``parts``, updated for an amendment that has reached ``state``.

    A part is a named piece of an item, such as one column of a row, and an amendment is a request that changes some
    parts. A part is in doubt if we cannot tell whether the service applied its change. ``why`` is the message of the
    state's error, or "". ``doubted_before`` has the digests of the values that earlier runs left in doubt.
    """
    settled = amendment.settles
    unsettled = amendment.sends
    if is_done(state):
        settled = {**settled, **unsettled}
        unsettled = {}
    digests = without_nulls({**parts.digests, **settled})
    in_doubt = {name: digest for name, digest in parts.in_doubt.items() if name not in settled}
    pending = dict.fromkeys(amendment.owes, "")
    pending |= {name: error for name, error in parts.owed.items() if name not in settled}
    for name, digest in unsettled.items():
        pending[name] = why
        if not isinstance(state, Unsent | FailedState):
            in_doubt[name] = digest
        elif name in doubted_before:
            # This amendment changed nothing, but an earlier run's amendment of the part still may have.
            in_doubt[name] = doubted_before[name]
        else:
            in_doubt.pop(name, None)
    service_id = parts.id if amendment.id is None else amendment.id
    return Parts(digests=digests, in_doubt=in_doubt, owed=pending, id=service_id, is_amended=True)


def outcome_with(parts: Parts) -> OutcomeName:
    """Return the outcome of an item that exists at the service, given the changes to its parts (such as columns).

    It is "unknown" if a change was sent and got no answer, and otherwise "failed" if a change still has to be sent.
    """
    if parts.in_doubt:
        return "unknown"
    return "failed" if parts.owed else "succeeded"
