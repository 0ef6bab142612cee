"""The steps of one job, in order.

`settle` resolves any doubt about the items, `start` submits them, `watch` polls the job, and `collect` reads its
result. `cancel` and `overdue` deal with a job that we stop waiting for. `job` holds the state that the steps share.
"""
