import pickle

import attrs
import cattrs
import pytest
import trio

from trio_tasks import Fixed, JobPending, Policy
from trio_tasks._model.policy import merge_policies

from ..bulk import DIALECT, ONE, Bulk
from ..support import connect

CLIENTS = Policy(give_up_after=3600, max_polls=5, grace=1, schedule=Fixed(2), cancel_remote=True)


@pytest.mark.parametrize(
    ("calls", "changes"),
    [
        (None, {}),
        (Policy(), {}),
        (Policy(request_timeout=120), {"request_timeout": 120}),
        (Policy(30), {"give_up_after": 30}),
        (Policy(give_up_after=900.0, grace=10.0), {"give_up_after": 900, "grace": 10}),
        (Policy(max_polls=None, schedule=None), {"max_polls": None, "schedule": None}),
        (Policy(cancel_remote=False), {"cancel_remote": False}),
        (attrs.evolve(Policy(cancel_remote=False), patience=3), {"cancel_remote": False, "patience": 3}),
        (attrs.evolve(Policy(patience=3), cancel_remote=False), {"cancel_remote": False, "patience": 3}),
        (attrs.evolve(Policy(), grace=10.0), {"grace": 10}),
        (cattrs.structure({"patience": 3}, Policy), {"patience": 3}),
        (Policy(**attrs.asdict(Policy(patience=3))), {"patience": 3}),
        (attrs.evolve(CLIENTS, cancel_remote=False), {"cancel_remote": False}),
        (pickle.loads(pickle.dumps(Policy(patience=3))), {"patience": 3}),
        (attrs.evolve(pickle.loads(pickle.dumps(Policy(patience=3))), grace=2), {"patience": 3, "grace": 2}),
    ],
)
def test_a_calls_policy_overrides_only_what_it_states(calls, changes):
    assert merge_policies(CLIENTS, calls) == attrs.evolve(CLIENTS, **changes)


async def test_the_clients_deadline_and_cancel_remote_outlive_a_calls_policy(autojump_clock):
    policy = Policy(give_up_after=3600, cancel_remote=True)
    async with connect(bulk := Bulk(), dialect=DIALECT, policy=policy) as client:
        assert client.policy is policy
        with pytest.raises(JobPending):
            await client.run(ONE, {}, policy=Policy(request_timeout=120))
    assert (trio.current_time(), bulk.cancelled) == (3600, ["j0"])
