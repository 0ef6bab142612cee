"""What an outage costs a client with its defaults: the items that it leaves in doubt, and the time lost after its end.

Each seed draws the outage's length and kind, whether probes can see it, the operation's safeguard, and how many items
are in flight. All runs are on a mock clock.
"""

import argparse
import json
import random
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import httpx
import trio

import trio_tasks
from trio_tasks import BatchAborted, Lookup, Operation, Succeeded, Unknown
from trio_tasks.dialects import Immediate

from .harness import run_repeatably, table
from .limit_kinds import between

ITEMS = 250
SAFEGUARDS = {
    "none": {},
    "an idempotency key": {"idempotency_header": "Idempotency-Key"},
    "a lookup": {"lookup": Lookup("/users?n={n}", settles_after=1)},
}
KINDS = ["every request gets 502", "only submissions get 502", "only submissions get 500", "30 items in a row get 500"]


def measure(kind, safeguard, seed):
    """Return the good items in doubt, the other good items that did not succeed, and the seconds lost."""
    draw = random.Random(f"{kind} {safeguard} {seed}")
    latency, length, in_flight = between(draw, 0.02, 1), between(draw, 5, 600), draw.choice([1, 8, 50])
    bad = range(100, 130) if "in a row" in kind else ()
    made, counts, outage, successes = set(), Counter(), [], [0.0]

    async def serve(request):
        now, is_submission = trio.current_time(), request.method == "POST"
        number = json.loads(request.content)["n"] if is_submission else int(request.url.params.get("n", -1))
        if len(made) >= 100 and not outage:
            outage.append(now + (0 if bad else length))
        is_down = bool(outage) and now < outage[0] and (is_submission or "every" in kind)
        if is_down or (is_submission and number in bad):
            await trio.sleep(latency / 4)
            return httpx.Response(int(kind[-3:]))
        made.update([number] if is_submission else [])
        await trio.sleep(latency * draw.uniform(0.5, 1.5))
        return httpx.Response(200, json={} if is_submission else [{"n": number}] * (number in made))

    async def main():
        operation, items = Operation("POST", "/users", **SAFEGUARDS[safeguard]), [{"n": n} for n in range(ITEMS)]
        transport = httpx.MockTransport(serve)
        async with trio_tasks.open_client("http://jobs.test", transport=transport, dialect=Immediate()) as client:
            try:
                async with client.map(operation, items, max_in_flight=in_flight) as batch:
                    async for outcome in batch:
                        counts[type(outcome)] += outcome.index not in bad
                        successes.extend([trio.current_time()] if type(outcome) is Succeeded else [])
            except BatchAborted:
                pass

    run_repeatably(main, seed)
    lost = successes[-1] - outage[0] - (ITEMS - 100) * latency / in_flight
    return counts[Unknown], ITEMS - len(bad) - counts[Succeeded] - counts[Unknown], max(lost, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=7000, help="the first seed; those below it were used for tuning")
    parser.add_argument("--seeds", type=int, default=16)
    options = parser.parse_args()
    seeds, rows = range(options.first, options.first + options.seeds), []
    with ProcessPoolExecutor() as pool:
        for kind in KINDS:
            for safeguard in SAFEGUARDS:
                runs = [pool.submit(measure, kind, safeguard, seed) for seed in seeds]
                means = map(statistics.fmean, zip(*(run.result() for run in runs), strict=True))
                rows.append([kind, safeguard, *(f"{mean:.1f}" for mean in means)])
    header = ["outage", "safeguard", "in doubt", "left over", "seconds lost"]
    table(f"Means of seeds {seeds[0]} to {seeds[-1]}, for {ITEMS} items", header, rows)


if __name__ == "__main__":
    main()
