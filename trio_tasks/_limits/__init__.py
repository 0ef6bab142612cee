"""Rate limiting and circuit breaking: when a request may be sent, and what to do after the service refuses one.

Start with `governor`, which queues requests, and `throttle`, which combines one operation's controllers:

- `limit` learns a rate limit that the service does not announce.
- `quota` keeps to a limit that the service announces in its headers, which `announced` parses.
- `congestion` lowers concurrency when latency shows that work is queuing at the service.
- `breaker` and `health` hold submissions back during an outage.

`classify` turns a reply into feedback for those controllers. `retries` and `splits` decide what a job does after an
error, using `blame` to tell a bad item from a bad endpoint.

Only `governor` and `deadline` read the clock and make tasks wait. The other modules are given the time and do no I/O.
"""
