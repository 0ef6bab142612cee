from pathlib import Path

import practice_service
import trio

import trio_tasks

count_words = trio_tasks.Operation("POST", "/word-counts")
dialect = trio_tasks.dialects.load(Path(__file__).with_name("practice.toml"))


async def main():
    async with practice_service.running() as url:
        auth = trio_tasks.ClientCredentials(f"{url}/token", "client-id", "client-secret", fields={"scope": "words"})
        async with trio_tasks.open_client(url, dialect=dialect, auth=auth) as client:
            print(await client.run(count_words, {"text": "ask again later"}))


trio.run(main)
