"""The three questions that the engine asks about an item's state.

`next_step` says what to do with the item, `outcome_of` says what its outcome would be now, and `resume` says how a new
run continues from a state that a journal has stored.
"""

from __future__ import annotations

from typing import Any, TypeAlias, assert_never

import attrs

from .._model import outcomes
from .._model.errors import AlreadyExists, Error, GaveUp, ItemChanged, combine_errors
from .._model.masking import Mask, without_references
from .._model.ticket import Ticket
from .states import (
    Accepted,
    Attempt,
    Conflicted,
    FailedState,
    Finished,
    IdempotencyKey,
    InDoubt,
    Moment,
    Sending,
    State,
    SucceededState,
    Unsent,
    Vanished,
    content_sent,
    has_job,
)

#: How many times in one run an item may be left in doubt, which means that we cannot tell whether the service acted on
#: a submission of it. After that the item is not resent, even where resending is safe.
MAX_DOUBTS = 5
#: An idempotency key is reused only within this share of its lifetime, so that the request arrives before it expires.
_KEY_MARGIN = 0.9


@attrs.frozen(kw_only=True)
class Rules:
    """What the operation declares about the service, and what the caller has allowed."""

    #: True if sending an item twice is harmless.
    idempotent: bool = False
    #: The seconds for which the service remembers an idempotency key, or 0 if the operation sends none.
    key_lifetime: float = 0.0
    #: True if the operation has a lookup, which asks the service whether it has an item.
    has_lookup: bool = False
    #: True if every item is looked up before it is sent.
    looks_first: bool = False
    #: True if the lookup should be used only to confirm an "already exists" from the service.
    lookup_only_confirms: bool = False
    #: True if the operation has a ``find`` function, which searches for a job whose submission got no answer.
    can_find: bool = False
    #: True if the service answers a duplicate with "already exists", which makes a resend safe.
    refuses_duplicates: bool = False
    #: True if one job carries several items.
    takes_chunks: bool = False
    #: True if the user's ``retrieve`` function reads each item's result. It may save the result in a file that is later
    #: lost, so the journal keeps a succeeded item's ticket, with which the result can be read again.
    retrieves: bool = False
    #: True if the caller wants the items that failed in an earlier run to be sent again.
    retry_failed: bool = False
    #: True if the caller wants to resend the items of which an earlier run could not tell whether they were done.
    resend_unknown: bool = False
    #: True if the caller accepts a stored result whose secrets have been masked.
    masked_results: bool = False


@attrs.frozen
class Send:
    """The next step is to submit the item."""

    #: The earlier attempt's idempotency key, if reusing that key is what makes this resend safe.
    idempotency_key: IdempotencyKey | None = None
    #: If set, an earlier attempt may have started a job by this time. That job must get time to end before the resend.
    after_job_from: Moment | None = None


@attrs.frozen
class LookUp:
    """The next step is to ask the service whether it has the item."""

    #: If set, an earlier attempt may have started a job by this time. The item counts as absent only once that job has
    #: had time to end.
    after_job_from: Moment | None = None


@attrs.frozen
class Find:
    """The next step is to find the job that the item's submission started, or may have started."""

    #: The job's own ticket, or a ticket that holds what the operation's ``find`` needs to search for the job.
    locator: Ticket


@attrs.frozen
class Follow:
    """The next step is to poll the item's job, or to read its result."""


@attrs.frozen
class Stop:
    """Nothing more can be done for the item in this run, so it gets its outcome."""


NextStep: TypeAlias = Send | LookUp | Find | Follow | Stop
#: Nearly every item takes this step, so it is created only once.
_FIRST_SEND = Send()


def next_step(state: State, content: str | None, rules: Rules, now: Moment) -> NextStep:
    """Decide what to do with an item. Only this function permits resending an item that may already have been done.

    ``content`` is the digest of the item as it is now, or None if there is nothing that could be sent for it.
    """
    match state:
        case Unsent(doubts, passed_over=None) if content is not None and doubts < MAX_DOUBTS:
            return _FIRST_SEND
        case InDoubt() if key := _reusable_key(state, content, rules, now):
            return Send(key)
        case InDoubt(attempt, may_find=True) if attempt.locator and (rules.can_find or has_job(attempt.locator)):
            return Find(attempt.locator)
        case InDoubt() | Vanished() if content is not None:
            return _step_in_doubt(state, rules)
        case Conflicted() if content == state.content:
            return LookUp()
        case Accepted() | Finished():
            return Follow()
    return Stop()


def has_resends_left(state: InDoubt | Vanished) -> bool:
    """Return True unless this run has given up on resending the item. This does not say that a resend is safe."""
    return state.may_resend and state.doubts < MAX_DOUBTS


def _reusable_key(state: InDoubt, content: str | None, rules: Rules, now: Moment) -> IdempotencyKey | None:
    """Return the last attempt's idempotency key, if the item is unchanged and the service still remembers the key."""
    key = state.attempt.idempotency_key
    if key is None or not has_resends_left(state) or state.attempt.content != content:
        return None
    age = now.most_since(key.first_used)
    return key if age < _KEY_MARGIN * rules.key_lifetime else None


def _step_in_doubt(state: InDoubt | Vanished, rules: Rules) -> NextStep:
    """Decide what to do with an item that the service may or may not have acted on.

    The caller has already ruled out reusing the item's idempotency key, and searching for its job.
    """
    if rules.looks_first:
        return LookUp() if state.may_look_up else Stop()
    may_resend = has_resends_left(state)
    may_look_up = rules.has_lookup and state.may_look_up
    # A `Vanished` item had a job that the service no longer reports. That job may still be running, so idempotence does
    # not justify resending the item.
    if may_resend and rules.idempotent and isinstance(state, InDoubt):
        return Send()
    if may_resend and rules.refuses_duplicates:
        # Try a lookup before the resend, in case the service turns out to accept duplicates after all.
        if may_look_up and not rules.lookup_only_confirms:
            return LookUp(after_job_from=state.attempt.sent_by)
        return Send(after_job_from=state.attempt.sent_by)
    if may_look_up:
        return LookUp()
    # With ``resend_unknown`` the user accepts the risk of a duplicate. That covers only an attempt that the user could
    # have checked at the service, which means one from an earlier run.
    if may_resend and rules.resend_unknown and state.attempt.is_inherited:
        return Send()
    return Stop()


def outcome_of(
    state: State, content: str | None, reason: Error | None, mask: Mask, /, **fields: Any
) -> outcomes.Outcome[Any, Any]:
    """Return the outcome that the item has if nothing more is done for it.

    ``content`` is the digest of the item as it is now. ``reason`` says why the work stops. It is the error of a state
    that has none of its own, and is added to the error of an item in doubt. Every message passes through ``mask``.
    ``fields`` are the attributes that every outcome has.
    """
    if isinstance(state, SucceededState):
        if state.content != content:
            changed = item_changed()
            changed.result = without_references(mask.for_storing().data(state.data))
            return outcomes.Failed(changed, **fields)
        warnings = tuple(map(mask.line, state.warnings))
        return outcomes.Succeeded(state.value, warnings, replayed=state.is_replayed, **fields)

    error = mask.error(_error_of(state, reason))
    match state:
        case FailedState() | Conflicted():
            return outcomes.Failed(error, **fields)
        case Unsent():
            return outcomes.NotSent(error, **fields)
        case Sending() | InDoubt():
            return outcomes.Unknown(error, **fields)
        case Accepted() | Vanished() | Finished():
            ticket = state.ticket.for_item(state.position)
            return outcomes.Pending(ticket, error, **fields)
        case _:
            assert_never(state)


def item_changed() -> ItemChanged:
    """Return the error for an item that succeeded in an earlier form, and has been edited since."""
    return ItemChanged("it has changed since it was sent, and the change was not sent")


def _error_of(state: State, reason: Error | None) -> Error:
    """Return the error that explains why an item in this state has not succeeded. ``reason`` says why work stopped."""
    match state:
        case Sending(prior=prior):
            return _error_of(prior, reason)
        case InDoubt(error=error) | Vanished(error=error):
            return combine_errors(error, reason) if reason else error
        case (
            FailedState(error=error)
            | Conflicted(error=error)
            | Finished(error=Error() as error)
            | Unsent(passed_over=Error() as error)
        ):
            return error
        case Unsent(doubts) if doubts >= MAX_DOUBTS:
            return GaveUp(f"sent {doubts} times with no usable answer, and a lookup shows that none arrived")
        case Unsent():
            return reason or GaveUp("not sent yet")
    return reason or GaveUp("accepted in an earlier run")


def resume(stored: State, content: str | None, rules: Rules, now: Moment) -> State:
    """Return the state in which a new run starts an item, given the state that the journal has ``stored`` for it."""
    # A stored failure stands, so that the item is not resent, until the item is edited or the caller asks for a retry.
    failure_stands = content_sent(stored) == content and not rules.retry_failed
    match stored:
        case FailedState(str(sent), AlreadyExists(may_be_ours=True) as error) if not failure_stands:
            return InDoubt(Attempt(sent, Moment(0.0, 0.0), is_inherited=True), error)
        case FailedState(str(sent), AlreadyExists(is_confirmed=False) as error) if failure_stands and rules.has_lookup:
            return Conflicted(sent, error, now if error.may_be_ours else None)
        case FailedState() if not failure_stands:
            return Unsent()
        case InDoubt(attempt) | Accepted(attempt) | Finished(attempt):
            key = attempt.idempotency_key
            # Drop a key that cannot be reused. The key of a chunk (a job with many items) is valid only for the same
            # items in the same order, which a new run will not reproduce. And if the key was first used in the future,
            # the clock was set back and its age is unknown.
            if key and (rules.takes_chunks or key.first_used.wall > now.wall):
                key = None
            # The earlier process has ended, so its request cannot be sent any later than now.
            sent_by = now if attempt.sent_by.steady > now.steady else attempt.sent_by
            attempt = attrs.evolve(attempt, sent_by=sent_by, idempotency_key=key)
            return attrs.evolve(stored, attempt=attempt)
    return stored
