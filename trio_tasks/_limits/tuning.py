"""The constants of every controller in this package. Times are in seconds.

`benchmarks/limits.py` shows the effect of a change. Tune with its seeds below 7000, and report with other seeds.
"""

# Shared by several controllers.

#: How many similar events we take for a pattern rather than an accident. It applies to refusals, failed submissions,
#: slow replies, unreadable replies, and requests made by other users of a quota.
STREAK_LENGTH = 3
#: How many samples we collect where samples are cheap: single items sent from a split chunk, retries of one item, or
#: requests in a measurement of a rate.
SAMPLE_SIZE = 8
#: The window of most rate limits. Controllers use it as the line between a short wait and a long one. For example, a
#: longer ``Retry-After`` holds back all items only after a second item has been refused too.
TYPICAL_WINDOW = 60.0
#: About how long a deployment of the service takes, and so how long a single item retries a 404 that may come from a
#: proxy meanwhile. It also caps two other waits. One is how long, during an outage, we hold back a single-item call or
#: the resend of an item that may already have arrived. The other is how long we keep to a slow, steady rate limit
#: before testing whether it has risen.
DEPLOYMENT_TIME = 120.0
#: The possible error in the time of a quota's reset. The reset and the service's clock are each given in whole seconds.
RESET_PRECISION = 2.0
#: How late a timer may fire. Within this slack, the next request is scheduled from when the last one was due and not
#: from when it was sent. Otherwise late timers would put high rates out of reach.
TIMER_SLACK = 0.01
#: The weight of the newest sample in a moving average of durations.
SMOOTHING = 0.2

# Learning a rate limit from refusals (limit.py).

#: Each refusal adds 1 to a score, and each success subtracts this much. Sending pauses when the score reaches
#: `STREAK_LENGTH`. Healthy services refuse a request now and then, and at one refusal in twenty the score never builds
#: up.
REFUSAL_DECAY = 0.05
#: After refusals have paused sending, it resumes at this fraction of the rate that the service was measured to allow.
RESUME_FRACTION = 0.98
#: The base of the formula in `Pace.scale`, by which our rate grows again after refusals have lowered it. The rate grows
#: by the square of this during the first cycle (see `BASE_CYCLE`), and then ever faster.
GROWTH_FACTOR = 1.1
#: The cycle is how long we keep to a rate limit that we have measured before we try for much more. This is its length
#: at a rate of one request a second. It is short enough that we notice within a minute or two when the service raises
#: its limit.
BASE_CYCLE = 18.0
#: After refusals have paused sending, we keep to the measured rate for a time called the cycle. It lasts at least this
#: many times as long as the pause, so that we rarely hit a limit that locks us out as a penalty. But it lasts at most
#: this many times as long as we spent measuring the rate, since a short measurement is unreliable.
CYCLE_MULTIPLIER = 10
#: Two measured rates count as equal if they differ by no more than this fraction.
RATE_TOLERANCE = 0.08
#: When two measurements in a row give the same rate limit, we keep to it for about this many requests before trying for
#: more. Otherwise we would hit a slow limit every few requests.
STEADY_CYCLE_REQUESTS = 80
#: When sending resumes after refusals, the new rate is at least this fraction of the rate at which requests were served
#: just before them. A long lockout would otherwise drag the measured average far too low.
MIN_RATE_FRACTION = 0.75
#: A refusal that arrives within this fraction of the usual duration of a request or job may come from a cap on
#: concurrency, and not from a limit on the rate.
FAST_REFUSAL_FRACTION = 0.25
#: Under a cap on concurrency, we allow this multiple of the rate that would just fill the cap, because requests and
#: jobs seldom finish at even intervals.
CONCURRENCY_HEADROOM = 1.3
#: While refusals have paused sending, one request at a time (a probe) tests whether the service accepts us again. The
#: delay before the next one is this fraction of the pause so far, which bounds the time that we lose by noticing late.
PROBE_DELAY_FRACTION = 0.25

# Keeping to an announced quota (quota.py).

#: The longest ``Retry-After`` or wait for a quota's reset that a batch accepts by default. It covers an hourly quota.
MAX_STATED_WAIT = 2 * 3600.0
#: When the rate limit leaves few requests for polling, a job is first polled at the age by which this fraction of jobs
#: have finished.
FIRST_POLL_QUANTILE = 0.9

# Detecting a queue at the service from latency (congestion.py).

#: How many requests an operation may have in flight at first.
INITIAL_CONCURRENCY = 4
#: A timely reply normally raises the concurrency limit by 1. Where replies take long even without load, each raises it
#: by this much, because ramping up one at a time would take many long round trips.
LARGE_CONCURRENCY_STEP = 3
#: A reply that takes up to this multiple of the latency without load is not slow.
MIN_SLOWDOWN = 1.5
#: A reply that takes more than this multiple of the latency without load is slow, since it spent most of that time in
#: a queue. Replies within `FAST_LATENCY` are exempt.
MAX_SLOWDOWN = 4.0
#: A reply that arrives within this time is not slow, however much faster the service is without load.
FAST_LATENCY = 0.5
#: A reply that takes longer than this is slow, unless the service takes about as long without load. It is set well
#: below 10 seconds, because few gateways time out sooner than that.
SLOW_LATENCY = 6.0
#: A job is slow if it takes more than this fraction of its deadline, unless jobs take about as long without load.
SLOW_JOB_FRACTION = 1 / 3

# Detecting outages, and telling them from bad items (breaker.py, blame.py, retries.py).

#: How many canaries (items with no earlier error) must fail in the same way before we blame the endpoint. It is also
#: how many items the circuit breaker may risk leaving ``Unknown`` to test an outage. A job that carries many items (a
#: chunk) counts as this many.
CANARIES = 4
#: Where some items always fail, a streak of failures counts as an outage only if the probability of getting that streak
#: by chance is below this.
OUTAGE_SIGNIFICANCE = 1e-4
#: How many recent items the failure statistics cover: the average share of bad items, and each list of failures.
FAILURE_HISTORY_LENGTH = 50
#: If only a submission can show that an outage is over, the circuit breaker risks a few items (canaries) on that. The
#: last is sent this long after the breaker tripped, which is within the default deadline. Each earlier canary's delay
#: is `SAMPLE_SIZE` times shorter than the next one's.
LAST_CANARY_DELAY = 720.0
#: The first delay before we test whether an outage is over, where the test puts no new item at risk. An example is a
#: probe, which is a harmless request such as a GET.
MIN_PROBE_DELAY = 0.25
#: During an outage, the delay between tests that risk nothing, such as probes (harmless GETs), doubles up to this. And
#: when refusals have paused sending, this is the longest that we wait for one test request before sending another.
MAX_PROBE_DELAY = 10.0
#: A wait that is longer than any backoff before we resend a submission that got no usable reply. If nothing has
#: happened for this long, no resend is still to come, so we can give up on an endpoint that has never answered, or
#: forget an old outage.
QUIET_PERIOD = 4.5
#: The delays before the first, second and third resend of an item that a job's per-item results report as "busy".
BUSY_ENTRY_WAITS = (5.0, 20.0, 60.0)
