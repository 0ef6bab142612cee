"""The transition table of an item: a state and an event give the next state.

Four rules shape the table.

*The intent is stored first.* An item is `Sending` before its request is sent, and a journal stores `Sending` as "in
doubt". So a crash can never leave behind a request that the journal does not know about.

*A resend does not remove a doubt.* What becomes of a resend says nothing about the attempt before it: the service may
refuse the resend precisely because the first attempt worked. `Sending` and `Accepted` therefore keep the state that
they came from, as ``prior``, and a resend that is refused, is cancelled or never arrives leads back to that state.
The exception is a job that runs and rejects the very same content. That is the service's verdict on the item itself.

*A ticket is given up only for a result.* If a finished job does not say what became of an item, the item is in doubt
and keeps the job's ticket (as ``Attempt.locator``), so that the next run reads the result again.

*Nothing is sent without permission.* `AboutToSend` is allowed only where `decisions.next_step` says to send. A pair of
state and event that is not listed raises, so a bug in the engine stops the batch before it can create a duplicate.

A crash is not an event, because no code runs to report it. `decisions.resume` continues from what the journal held.

Each ``_from_...`` function below holds the transitions out of one state, or those that several states share. It returns
None for an event that cannot happen in that state.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve

from .._model.errors import AlreadyExists, Error, GaveUp, ServiceError, combine_errors, recast
from . import events
from .decisions import MAX_DOUBTS, Rules, Send, has_resends_left, next_step
from .states import (
    Accepted,
    Attempt,
    Conflicted,
    FailedState,
    Finished,
    InDoubt,
    Moment,
    Sending,
    State,
    SucceededState,
    Unsent,
    Vanished,
    has_job,
    state_from_ticket,
    without_attempt,
)


class IllegalEvent(RuntimeError):
    """The engine reported an event that cannot happen to an item in its state. This is a bug in trio_tasks."""


def advance(state: State, event: events.Event, rules: Rules) -> State:
    """Return the item's next state, or raise `IllegalEvent`."""
    next_state = _TRANSITIONS[type(state)](state, event, rules)
    if next_state is None:
        raise IllegalEvent(f"{type(event).__name__} cannot happen to an item that is {type(state).__name__}")
    return next_state


def _from_unsent(state: Unsent, event: events.Event, rules: Rules) -> State | None:
    match event:
        case events.AboutToSend(attempt, now) if isinstance(next_step(state, attempt.content, rules, now), Send):
            return Sending(attempt, prior=state)
        case events.Invalid(error):
            return FailedState(None, error)
        case events.KeyFound(content, error):
            return FailedState(content, _already_exists(error, may_be_ours=False, is_confirmed=True))
    return None


def _from_sending(state: Sending, event: events.Event, rules: Rules) -> State | None:
    attempt = state.attempt
    prior = state.prior
    match event:
        case events.JobStarted(ticket, position, now):
            if isinstance(prior, InDoubt) and _shares_key(prior.attempt, attempt) and attempt.earlier is None:
                # Both attempts had one idempotency key, so this is the only job, whichever of them started it.
                prior = Unsent(prior.doubts)
            return Accepted(Attempt(attempt.content, now, earlier=attempt.earlier), ticket, position, prior)
        case events.NotActedOn():
            return prior
        case events.Unanswered(error, now):
            return InDoubt(evolve(attempt, sent_by=now), error, prior.doubts + 1)
        case events.ItemRejected(error):
            # The service rejected the item at once, without running a job. It may have done so because an earlier
            # attempt worked, so treat this as `Refused`, which leaves open what became of any earlier attempt.
            event = events.Refused(error)
    return _from_any_submitted(state, event, rules)


def _from_accepted_or_finished(state: Accepted | Finished, event: events.Event, rules: Rules) -> State | None:
    attempt = state.attempt
    match state, event:
        case Accepted(), events.JobEnded(ending):
            return Finished(attempt, state.ticket, state.position, ending, state.prior)
        case Finished(), events.Loaded(value, data, warnings):
            return SucceededState(attempt.content, value, data, warnings, state.ticket, state.position)
        case Finished(), events.Unreadable(error):
            return evolve(state, error=error)
        case Finished(prior=Unsent(doubts)), events.NotAttempted(error):
            return Unsent(doubts, passed_over=error)
        case Finished(prior=InDoubt() | Vanished() as prior), events.NotAttempted(error):
            return evolve(_still_in_doubt(prior, error), may_look_up=False)
        case Finished(), events.Unaccounted(error) if attempt.locator:
            # An earlier run read this job's result, which did not say what became of the item. It still does not, so do
            # not read it again in this run.
            return InDoubt(evolve(attempt, locator=state.ticket), error, may_find=False)
        case _, events.TicketChanged(ticket):
            return evolve(state, ticket=ticket)
        case _, events.JobForgotten(error) if attempt.locator:
            # An earlier run saw this job end, so the job cannot still be running and its ticket is of no more use.
            return InDoubt(evolve(attempt, locator=None), error)
        case _, events.JobForgotten(error):
            return Vanished(attempt, error, state.ticket, state.position, state.prior.doubts + 1)
    return _from_any_submitted(state, event, rules)


def _from_any_submitted(state: Sending | Accepted | Finished, event: events.Event, rules: Rules) -> State | None:
    """Handle the ways in which a job can go wrong. From `Sending`, that happened in the reply to the submission."""
    attempt = state.attempt
    match state.prior, event:
        case _, events.Refused(AlreadyExists() as conflict) | events.ItemRejected(AlreadyExists() as conflict):
            return _after_conflict(state, conflict, rules)
        case Unsent(), events.Refused(error, is_lasting):
            return FailedState(attempt.content if is_lasting else None, error)
        case InDoubt() | Vanished() as prior, events.Refused(error):
            return _still_in_doubt(prior, error)
        case InDoubt() | Vanished() as prior, events.ItemRejected(error) if attempt.follows_an_edit:
            return _still_in_doubt(prior, error)
        case _, events.ItemRejected(error):
            return FailedState(attempt.content, error)
        case _, events.Unaccounted(error, now):
            attempt = Attempt(attempt.content, now, earlier=attempt.earlier)
            if isinstance(state, Finished) and has_job(state.ticket):
                attempt = evolve(attempt, locator=state.ticket, position=state.position)
            # The job ended without saying whether it did this item. A resend or a second read of the result is unlikely
            # to say more, so allow neither in this run. If ``locator`` is set, the next run reads the result again.
            return InDoubt(attempt, error, state.prior.doubts + 1, may_resend=False, may_find=False)
        case Unsent(), events.Split():
            return state.prior
        case InDoubt() | Vanished() as prior, events.Split():
            # The item will be resent in a new job with only some of the same items. The earlier attempt's idempotency
            # key and ``locator`` stand for all the items that were sent together, so drop them.
            return evolve(prior, attempt=evolve(prior.attempt, idempotency_key=None, locator=None))
    return None


def _after_conflict(state: Sending | Accepted | Finished, error: AlreadyExists, rules: Rules) -> State:
    """Handle "already exists". An earlier attempt of ours may be the cause, or an unrelated record at the service."""
    sent_by = None if isinstance(state.prior, Unsent) else state.prior.attempt.sent_by
    error = _already_exists(error, may_be_ours=sent_by is not None)
    error.was_edited = state.attempt.follows_an_edit
    if rules.has_lookup:
        return Conflicted(state.attempt.content, error, sent_by)
    return FailedState(state.attempt.content, error)


def _from_conflicted(state: Conflicted, event: events.Event, rules: Rules) -> State | None:
    error = state.error
    match event:
        case events.Loaded(value, data, warnings) if state.sent_by is not None:
            return SucceededState(state.content, value, data, warnings)
        case events.KeyFound():
            return FailedState(state.content, _already_exists(error, may_be_ours=error.may_be_ours, is_confirmed=True))
        case events.Absent():
            # The service has no record with the item's key, so its "already exists" was about something else, such as
            # an email address.
            return FailedState(state.content, recast(error, ServiceError))
        case events.LookupFailed():
            return FailedState(state.content, error)
    return None


def _from_in_doubt(state: InDoubt, event: events.Event, rules: Rules) -> State | None:
    attempt = state.attempt
    match event:
        case events.CannotRepeat() if rules.takes_chunks or (rules.resend_unknown and attempt.is_inherited):
            return evolve(state, attempt=evolve(attempt, idempotency_key=None))
        case events.CannotRepeat():
            # Keep the idempotency key, because the next run may be able to make the original request again.
            return evolve(state, may_resend=False)
        case events.JobFound(ticket):
            locator = attempt.locator if attempt.locator and has_job(attempt.locator) else None
            found = evolve(attempt, idempotency_key=None, locator=locator)
            return state_from_ticket(ticket, attempt.position, found, doubts=max(0, state.doubts - 1))
        case events.JobAbsent():
            return without_attempt(attempt, state.doubts)
        case events.SearchFailed(error):
            return evolve(state, error=combine_errors(state.error, error), may_find=False)
        case events.Absent(its_own_error) if state.doubts >= MAX_DOUBTS:
            if its_own_error:
                return FailedState(attempt.content, its_own_error)
            message = f"sent {state.doubts} times with no usable answer, and a lookup shows that none arrived; last: "
            return Unsent(state.doubts, passed_over=recast(state.error, GaveUp, message + state.error.message))
    return _from_in_doubt_or_vanished(state, event, rules)


def _from_in_doubt_or_vanished(state: InDoubt | Vanished, event: events.Event, rules: Rules) -> State | None:
    match event:
        case events.AboutToSend(resend, now) if isinstance(next_step(state, resend.content, rules, now), Send):
            return Sending(_remembering(state.attempt, resend), prior=state)
        case events.JobsTakeLonger(seconds):
            return evolve(state, attempt=evolve(state.attempt, job_length=seconds))
        case events.Loaded(value, data, warnings):
            return SucceededState(state.attempt.content, value, data, warnings)
        case events.Absent() if rules.refuses_duplicates and not rules.looks_first and has_resends_left(state):
            # The service does not have the item, so it will be resent, but it does not go back to `Unsent`. If the
            # service then answers "already exists", we still know that our own earlier attempt may have created the
            # record.
            return evolve(state, may_look_up=False)
        case events.Absent():
            return Unsent(state.doubts)
        case events.KeyFound(content, error) if rules.refuses_duplicates or rules.looks_first:
            return FailedState(content, _already_exists(error, may_be_ours=True, is_confirmed=True))
        case events.LookupFailed(error) | events.KeyFound(_, error):
            return evolve(state, error=combine_errors(state.error, error), may_look_up=False)
    return None


def _from_succeeded_or_failed(state: SucceededState | FailedState, event: events.Event, rules: Rules) -> State | None:
    match state, event:
        case SucceededState(content, ticket=ticket, position=position), events.Unreadable(error):
            # The journal's copy of the result is unusable. Read the result again if the ticket still leads to it.
            attempt = Attempt(content, Moment(0.0, 0.0), is_inherited=True)
            if ticket is None or (state.is_masked and not ticket.url):
                return InDoubt(attempt, error, may_resend=False, may_look_up=False)
            return state_from_ticket(ticket, position, attempt)
    return None


_TRANSITIONS: dict[type[State], Callable[[Any, events.Event, Rules], State | None]] = {
    Unsent: _from_unsent,
    Sending: _from_sending,
    Accepted: _from_accepted_or_finished,
    Finished: _from_accepted_or_finished,
    Conflicted: _from_conflicted,
    InDoubt: _from_in_doubt,
    Vanished: _from_in_doubt_or_vanished,
    SucceededState: _from_succeeded_or_failed,
    FailedState: _from_succeeded_or_failed,
}

# If one of these events is lost in a crash, a rerun safely learns it again, from the item or by asking the service.
_SAFE_TO_LOSE = (
    events.JobEnded,
    events.JobForgotten,
    events.Unreadable,
    events.LookupFailed,
    events.SearchFailed,
    events.CannotRepeat,
)


def must_be_stored(event: events.Event, state: State) -> bool:
    """Return True if ``state``, which ``event`` led to, must be on disk before the item's next request or delivery."""
    return isinstance(state, FailedState) or not isinstance(event, _SAFE_TO_LOSE)


def _shares_key(previous: Attempt, resend: Attempt) -> bool:
    """Return True if the resend reuses the previous attempt's idempotency key, so the service sees one request."""
    return resend.idempotency_key is not None and resend.idempotency_key == previous.idempotency_key


def _remembering(previous: Attempt, resend: Attempt) -> Attempt:
    """Return ``resend``, with ``earlier`` set to the digest of an earlier attempt that may also have worked.

    A resend that reuses the idempotency key is the same attempt as the previous one, so that one is not noted. Only one
    digest can be noted. If several attempts may have worked, prefer a digest that differs from the resend's, because it
    shows that the item has been edited.
    """
    if _shares_key(previous, resend) or previous.earlier not in (None, resend.content):
        return evolve(resend, earlier=previous.earlier)
    return evolve(resend, earlier=previous.content)


def _still_in_doubt(prior: InDoubt | Vanished, error: Error) -> InDoubt | Vanished:
    """Return the item to its ``prior`` state after a resend failed with ``error``, and allow no more in this run.

    The resend's failure does not show whether the service acted on the earlier attempt.
    """
    return evolve(prior, error=combine_errors(prior.error, error), may_resend=False)


def _already_exists(error: Error, *, may_be_ours: bool, is_confirmed: bool = False) -> AlreadyExists:
    """Return a copy of ``error`` as an `AlreadyExists` with these flags."""
    exists = recast(error, AlreadyExists)
    exists.may_be_ours = may_be_ours
    exists.is_confirmed = is_confirmed
    return exists
