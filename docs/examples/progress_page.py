import tempfile
from pathlib import Path

import trio

import trio_tasks
from trio_tasks.testing import FakeDirectory, serve
from trio_tasks.users import NewUser, create_user


def print_progress(path):
    """This could be another process, at any time."""
    with trio_tasks.read_journal(path) as journal:
        runs = journal.runs  # There are none for a moment, as the first begins.
        print(runs[-1].label if runs else "starting", dict(journal.counts()))
        for record in journal:
            if record.outcome == "failed":
                print(f"  {record.key}, in run {record.run}: {record.error}")


async def main(path):
    users = [NewUser("ada", "ada@example.org"), NewUser("bob", "nowhere")]
    async with serve(FakeDirectory()) as url, trio_tasks.open_client(url) as client:
        for label, wait in ("submit", False), ("collect", True):
            async with client.map(create_user, users, journal=path, key="username", wait=wait, label=label) as batch:
                async for _ in batch:
                    pass
            print_progress(path)


with tempfile.TemporaryDirectory() as folder:
    trio.run(main, Path(folder, "users.journal"))
