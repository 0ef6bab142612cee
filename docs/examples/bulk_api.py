from pathlib import Path

import practice_service
import trio

import trio_tasks
from trio_tasks import Chunks, Matching, Operation, Succeeded

# The request is {"contacts": [...]}. The result lists {"index": 0, "id": 1} or {"index": 0, "error": "..."} for each.
add_contacts = Operation(
    "POST",
    "/contacts",
    chunks=Chunks(max_items=100, under="contacts", matching=Matching(index="index", succeeded="id")),
)
dialect = trio_tasks.dialects.load(Path(__file__).with_name("practice.toml"))


async def main():
    contacts = [{"email": f"user{number}@example.org"} for number in range(250)]
    contacts.append({"email": "nowhere"})
    added = 0
    async with (
        practice_service.running() as url,
        trio_tasks.open_client(url, dialect=dialect) as client,
        client.map(add_contacts, contacts) as batch,
    ):
        async for outcome in batch:
            if isinstance(outcome, Succeeded):
                added += 1
            else:
                print(outcome.item["email"], "was not added:", outcome.error)
    print(added, "added")


trio.run(main)
