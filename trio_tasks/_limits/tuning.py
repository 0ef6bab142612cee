"""Every constant of the governor and of blame, with its reason. Times are in seconds.

`benchmarks/limits.py` shows what a change does. Tune on its seeds below 7000, and report on others.
"""

# A limit that is learned from refusals.

#: Each refusal is a strike, and each request that is served takes this much off. Healthy services refuse a request now
#: and then, and one in twenty never adds up.
FORGIVEN = 0.05
#: A limit opens at this share of what it measured. After one cycle it has grown twice by this factor.
MARGIN, GROWTH = 0.98, 1.1
#: The cycle of a limit of one a second. It is short enough for a limit that rises to be noticed in a minute or two.
CYCLE = 18.0
#: A cycle lasts this many times as long as the last refusals kept us out. It never lasts more than this many times as
#: long as the measurement that its rate came from.
PATIENCE = 10
#: A slow limit would be hit every few requests. Once two measurements agree within this share, its cycle is so many
#: requests long.
AGREEMENT, STEADY_REQUESTS = 0.08, 80
#: A limit keeps at least this share of the rate at which it was refused.
DECREASE = 0.75
#: A refusal may be a cap's if it takes less than this share of the time that it takes to be served. Requests and jobs
#: seldom end evenly, so they are then allowed this factor more than the rate that would just fill the cap.
AT_ONCE, FULLER = 0.25, 1.3
#: The wait for a probe is this share of the time shut, which is the most that is lost by noticing late.
PROBE_SHARE = 0.25
#: A minute, which is the window of most limits. A longer ``Retry-After`` is not taken for everyone's until another item
#: has met it, and a longer pause says nothing of the service's rate.
LONG_WAIT = 60.0
#: Timers fire late. Counting from when a turn was due keeps a high rate reachable.
TIMER_SLACK = 0.01
#: The weight of the latest length or latency in a running mean.
LATEST_WEIGHT = 0.2

# A quota that is announced.

#: The longest stated wait that a batch sits out unasked: an hourly quota, with room to spare.
LONGEST_STATED_WAIT = 2 * 3600.0
#: A reset and the service's clock are each stated in whole seconds, so a reset is known only to within this.
ROUNDING = 2.0
#: When requests are scarce, a job's first poll waits until this share of jobs would have ended.
THRIFTY_SHARE = 0.9

# A queue at the service.

#: Requests at once, to begin with.
FIRST_ALLOWANCE = 4
#: A quick reply adds one to that. Where replies take long by themselves, each adds this many, to save whole rounds.
LONG_STEP = 3
#: A wait is never too long while it is within this factor of the time without load.
SLOW_RATIO = 1.5
#: Otherwise a reply is slow if it took this long. Gateways seldom give up in under 10 s.
SLOW = 6.0
#: Or if it took this long and this many times the time without load, so that nearly all of it was waiting.
QUEUED, QUEUED_RATIO = 0.5, 4.0
#: A job is slow if it took this share of its deadline.
QUEUED_SHARE = 1 / 3

# An outage, and blame.

#: Untroubled items that must meet a trouble alike for it to be the endpoint's, and the most that an outage may cost.
#: A chunk counts as this many.
CANARIES = 4
#: Enough samples, where they cost little: the lone items of a split, an item's tries, or the requests in a measurement.
MANY = 8
#: So many alike are no accident: strikes, troubles, slow replies, unreadable ones, or other callers' requests.
IN_A_ROW = 3
#: Where some items always go wrong, a run of troubles shows an outage only if it is less likely than this.
UNLIKELY = 1e-4
#: The items over which that share is averaged.
ITEMS_REMEMBERED = 50
#: Where probes cannot show the end of an outage, its last control goes this long after it began, within the default
#: deadline. The wait for each control is `MANY` times that for the one before.
LAST_CANARY = 720.0
#: A probe, or a trial that can cost nothing, first waits this long. That doubles up to the longest.
FIRST_WAIT, LONGEST_FREE_WAIT = 0.25, 10.0
#: How long an endpoint that has never answered must be quiet to be given up on: longer than any wait for a resend.
COLD_PATIENCE = 4.5
#: About as long as a deployment takes. A lone item bears a 404 that may be an ingress's for so long. It is also the
#: longest wait for a trial that a lone call or a resend can make, and the longest cycle of a slow limit.
LONG_PATIENCE = 120.0
#: The waits before an entry that its chunk's job was too busy for is sent again.
BUSY_ENTRY_WAITS = (5.0, 20.0, 60.0)
