"""The controllers of a throttle, with no clock and no I/O."""

import itertools
import math

import pytest

from trio_tasks._limits import tuning
from trio_tasks._limits.blame import FailureHistory, Fault
from trio_tasks._limits.breaker import Breaker, BreakerState
from trio_tasks._limits.limit import AdaptiveLimit
from trio_tasks._limits.permits import Feedback, Kind, Permit


def test_there_are_few_constants():
    assert len([name for name in vars(tuning) if name.isupper()]) <= 35


def request(limit, now, *, is_served=True, **options):
    limit.begin(now)
    if is_served:
        limit.served(now, now + 0.05)
    else:
        limit.refused(now, now + 0.05, options.pop("retry_after", None), **options)
    limit.end(now, now + 0.05, is_complete=is_served)


def go_on(limit, start, count, interval=0.1):
    for step in range(count):
        request(limit, start + step * interval)
    return start + count * interval


def pause(limit, now, retry_after=None):
    for _ in range(3):
        request(limit, now, is_served=False, retry_after=retry_after)
    return limit


def test_refusals_far_apart_are_no_limit():
    limit = AdaptiveLimit()
    for step in range(1000):
        request(limit, step, is_served=step % 25 > 0)
    assert (limit.paused_at, limit.pace.rate) == (-math.inf, math.inf)


def test_one_bare_503_pauses_a_limit():
    request(limit := AdaptiveLimit(), 0, is_served=False, is_bare_503=True)
    assert limit.pause


def test_a_limit_measures_what_was_served_and_keeps_to_the_published_formula():
    limit = AdaptiveLimit()
    pause(limit, go_on(limit, 0, 200) - 0.05, retry_after=2)
    assert (limit.ready_at(20), limit.retry_after_ends) == pytest.approx((22, 22))
    request(limit, 22)
    pace = limit.pace
    shares = [pace.scale(22.05 + pace.cycle * cycles) for cycles in (0, 1, 2, 3.01)]
    assert [pace.rate, *shares] == pytest.approx([200 / 22, 0.98, 0.98 * 1.1**2, 0.98 * 1.1**18, math.inf])


@pytest.mark.parametrize(("seconds", "cycle"), [(1, 30), (10, 100), (200, 2000)])
def test_the_longer_a_refusal_keeps_us_out_the_longer_the_next_cycle_is(seconds, cycle):
    limit = AdaptiveLimit()
    now = go_on(limit, 0, 200)
    pause(limit, now, retry_after=30)
    now = go_on(limit, now + 31, 200)
    pause(limit, now, retry_after=seconds)
    request(limit, now + 1, is_served=False, retry_after=seconds - 1)
    request(limit, now + 0.05 + seconds)
    assert limit.pace.cycle == pytest.approx(cycle, rel=0.05)


def test_a_paused_limit_sends_one_probe_at_a_time_and_ever_more_seldom():
    limit, times = AdaptiveLimit(), [20]
    pause(limit, go_on(limit, 0, 200) - 0.05)
    for _ in range(40):
        times.append(limit.ready_at(times[-1]))
        request(limit, times[-1], is_served=False)
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (waits[0], waits[-1]) == pytest.approx((0.1, 30.05), rel=0.02)
    limit.begin(times[-1] + 31)
    assert limit.ready_at(times[-1] + 31) == times[-1] + 41  # The probe may be a long download.


def test_a_limit_that_was_left_paused_is_forgotten():
    limit = pause(AdaptiveLimit(), 0)
    limit.begin(86400)
    assert (limit.pause, limit.ready_at(86400)) == (None, 86400)


def test_refusals_that_come_at_once_show_how_many_were_let_in():
    limit = AdaptiveLimit()
    for _ in range(8):
        limit.begin(0)
        limit.served(0, 1)
        limit.end(0, 1, is_complete=True)
    for _ in range(8 + 5):
        limit.begin(1)
    for _ in range(5):
        limit.refused(1, 1.02, None)
        limit.end(1, 1.02, is_complete=False)
    for _ in range(8):
        limit.end(1, 2, is_complete=True)
    limit.begin(2)
    limit.served(2, 3)
    limit.end(2, 3, is_complete=True)
    while limit.ready_at(3) < math.inf:
        limit.begin(3)
    assert limit.in_flight == 8


def submit(breaker, feedback, now=0.0, **options):
    breaker.begin(permit := Permit(Kind.SUBMIT, began=now, **options))
    breaker.end(permit, feedback, None, now)
    return breaker.state


def test_a_breaker_goes_through_each_of_its_states():
    breaker, resend = Breaker(), {"is_retry": True, "is_in_doubt": True}
    assert (breaker.state, submit(breaker, Feedback.SERVED)) == (BreakerState.UNTRIED, BreakerState.CLOSED)
    assert [submit(breaker, Feedback.DOUBT, **resend) for _ in range(3)] == [
        BreakerState.CLOSED,
        BreakerState.CLOSED,
        BreakerState.SUSPECT,
    ]
    breaker.query_ended(1, Feedback.DOUBT, 1)
    assert (breaker.state, breaker.ready_at(Permit(Kind.SUBMIT))) == (BreakerState.OPEN, math.inf)
    breaker.query_ended(2, Feedback.SERVED, 2)
    assert breaker.ready_at(Permit(Kind.SUBMIT)) <= 2
    breaker.begin(trial := Permit(Kind.SUBMIT, began=2))
    assert (breaker.state, breaker.ready_at(Permit(Kind.SUBMIT))) == (BreakerState.OPEN, math.inf)
    breaker.end(trial, Feedback.SERVED, 201, 3)
    assert breaker.state is BreakerState.CLOSED


def test_neither_a_good_probe_nor_an_answer_from_before_the_outage_closes_an_open_breaker():
    breaker = Breaker()
    submit(breaker, Feedback.SERVED)
    breaker.begin(slow := Permit(Kind.SUBMIT, began=1))
    for _ in range(3):
        submit(breaker, Feedback.DOUBT, 2)
    breaker.query_ended(3, Feedback.SERVED, 3)
    breaker.end(slow, Feedback.SERVED, 201, 4)
    assert breaker.state is BreakerState.OPEN


def test_only_an_endpoint_that_has_never_answered_is_hopeless():
    cold, warm = Breaker(), Breaker(has_answered=True)
    for breaker in cold, warm:
        for _ in range(4):
            submit(breaker, Feedback.DOUBT)
    assert (cold.give_up_at(), warm.give_up_at(), warm.state) == (4.5, math.inf, BreakerState.OPEN)


def test_blame_needs_a_canary():
    blame = FailureHistory()
    symptom = blame.track(None, 500, began=0.9, now=1)
    symptom = blame.track(symptom, 500, began=1.9, now=2)
    others = [blame.track(None, kind, began=2.9, now=3) for kind in (500, 500, 403)]
    assert blame.fault(symptom) is Fault.UNCLEAR
    blame.track(None, 500, began=2.9, now=3)
    blame.record_success(began=0.5)  # It left before the trouble began.
    assert blame.fault(symptom) is Fault.ENDPOINT
    blame.record_success(began=4)
    assert (blame.fault(symptom), blame.fault(others[0])) == (Fault.ITEM, Fault.UNCLEAR)
