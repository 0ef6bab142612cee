import json

import httpx
import trio

import trio_tasks
from trio_tasks.testing import FakeDirectory, serve
from trio_tasks.users import NewUser, create_user


async def call_back(directory, url):
    """Play the service, which posts to our webhook when a job has ended."""
    while not directory.users:  # noqa: ASYNC110
        await trio.sleep(0.1)
    async with httpx.AsyncClient() as http:
        await http.post(url, json={"task": "1"})


async def main():
    directory = FakeDirectory(duration=0.3)
    seldom = trio_tasks.Policy(schedule=trio_tasks.Fixed(600))  # These polls are for when the webhook is lost.
    async with serve(directory) as url, trio_tasks.open_client(url, policy=seldom) as client:

        def webhook(request):  # In your web framework, this is the handler of a route.
            client.wake(json.loads(request.content)["task"])
            return httpx.Response(204)

        async with serve(httpx.MockTransport(webhook)) as webhook_url, trio.open_nursery() as nursery:
            nursery.start_soon(call_back, directory, webhook_url)
            user = await client.run(create_user, NewUser("ada", "ada@example.org"))
    print(user.username, "after", directory.requests["poll"], "poll")


trio.run(main)
