from pathlib import Path

import attrs
import practice_service
import trio

import trio_tasks


@attrs.frozen
class Sale:
    order: int
    amount: int


async def add_up(job):
    total = 0
    async with job.records(None, Sale) as sales:
        async for sale in sales:
            total += sale.amount
    return total


total_sales = trio_tasks.Operation("POST", "/exports", returns=int, retrieve=add_up)
dialect = trio_tasks.dialects.load(Path(__file__).with_name("practice.toml"))


async def main():
    async with practice_service.running() as url, trio_tasks.open_client(url, dialect=dialect) as client:
        print("total:", await client.run(total_sales, {"format": "csv"}))


trio.run(main)
