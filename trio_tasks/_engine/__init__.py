"""The Trio tasks that run a batch: they submit jobs, poll them and collect their results.

The engine makes requests and reports what happened. The pure functions in ``_lifecycle`` decide what that means for an
item, and whether the item may be sent again.
"""
