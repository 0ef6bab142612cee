"""What to do about a submission that was turned away, once `blame` has said whose fault that is."""

from __future__ import annotations

import enum

from . import tuning
from .blame import Fault, Trouble
from .governor.gate import Gate
from .turns import Sign, Turn


class Ruling(enum.Enum):
    TRY_AGAIN = enum.auto()  # If that is safe.
    BELIEVE = enum.auto()  # It is the item's refusal.
    BELIEVE_FOR_NOW = enum.auto()  # The same, but nothing has shown that, so a journal does not keep it.
    GIVE_UP = enum.auto()  # NotSent.
    STOP_THE_BATCH = enum.auto()


def rule_on(
    turn: Turn, trouble: Trouble, gate: Gate, patience: float | None, *, is_in_the_way: bool, has_controls: bool
) -> Ruling:
    """``patience`` is given if a 404 could well be about the item, because the item is named in the URL.

    ``is_in_the_way`` says that the batch has no room for another item. ``has_controls`` says that untroubled items are
    on their way, or waiting for a turn.
    """
    fault, seconds = gate.submitting.fault(trouble), trouble.latest - trouble.since
    match turn.sign:
        case Sign.REFUSED:
            return Ruling.BELIEVE
        case Sign.BUSY if fault is Fault.ITEM and is_in_the_way and gate.shut_at < trouble.since:
            return Ruling.GIVE_UP if trouble.times >= tuning.TIMES_BUSY else Ruling.TRY_AGAIN
        case Sign.BUSY | Sign.DOUBT | Sign.OVERLOADED:
            return Ruling.TRY_AGAIN
        case Sign.UNREACHABLE:
            is_worth_waiting = gate.breaker.has_answered or trouble.times < tuning.TRIES_UNREACHABLE
            return Ruling.TRY_AGAIN if is_worth_waiting else Ruling.STOP_THE_BATCH
        case Sign.NO_ROUTE if not (gate.has_worked or gate.worked_in_an_earlier_run):
            return Ruling.BELIEVE_FOR_NOW
        case _ if trouble.times < 2:
            return Ruling.TRY_AGAIN
        case Sign.NO_ROUTE:
            is_alone = not gate.has_no_routes and seconds >= (tuning.LONE_PATIENCE if patience is None else patience)
            is_its_own = is_alone or gate.reaching.fault(trouble) is Fault.ITEM
            return Ruling.BELIEVE_FOR_NOW if is_its_own else Ruling.TRY_AGAIN
        case _ if fault is not Fault.ITEM and gate.is_awaiting_a_control(turn):
            return Ruling.TRY_AGAIN
        case Sign.UNAUTHORISED:  # That is never the item's content, and only others' success shows it to be less.
            return Ruling.GIVE_UP if fault is Fault.ITEM else Ruling.STOP_THE_BATCH
        case _ if fault is Fault.ITEM:
            return Ruling.BELIEVE
        case _ if is_in_the_way and _is_worth_waiting_for_room(trouble, gate):
            return Ruling.TRY_AGAIN
        case _ if fault is Fault.ENDPOINT:
            return Ruling.STOP_THE_BATCH
        case _ if has_controls:
            return Ruling.TRY_AGAIN
        case _ if gate.has_worked:
            return Ruling.BELIEVE_FOR_NOW if seconds >= tuning.COLD_PATIENCE else Ruling.TRY_AGAIN
        case _:
            return Ruling.GIVE_UP


def _is_worth_waiting_for_room(trouble: Trouble, gate: Gate) -> bool:
    """Good items keep their places while their jobs run, so a few bad ones may fill what is left for controls."""
    has_many_witnesses = gate.submitting.is_everyones(trouble.kind, tuning.LONE_CONTROLS)
    return gate.jobs.running > 0 and not has_many_witnesses and trouble.latest - trouble.since < tuning.LONE_PATIENCE
