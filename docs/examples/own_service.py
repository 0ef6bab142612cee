from pathlib import Path

import attrs
import practice_service
import trio

import trio_tasks


@attrs.frozen
class Document:
    text: str


@attrs.frozen
class Count:
    words: int


count_words = trio_tasks.Operation("POST", "/word-counts", takes=Document, returns=Count)
dialect = trio_tasks.dialects.load(Path(__file__).with_name("practice.toml"))


async def main():
    async with practice_service.running() as url, trio_tasks.open_client(url, dialect=dialect) as client:
        print(await client.run(count_words, Document("ask again later")))


trio.run(main)
