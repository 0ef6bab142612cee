import tempfile
from pathlib import Path

import practice_service
import trio

import trio_tasks
from trio_tasks import Body, Operation


def as_form(path):
    return Body(data={"to": "pdf"}, files={"document": path})


async def save_pdf(job):
    return await job.download(None, job.item.with_suffix(".pdf"))  # None stands for the job's own result.


convert = Operation("POST", "/conversions", takes=Path, returns=Path, body=as_form, retrieve=save_pdf)
dialect = trio_tasks.dialects.load(Path(__file__).with_name("practice.toml"))


async def main(document):
    async with practice_service.running() as url, trio_tasks.open_client(url, dialect=dialect) as client:
        pdf = await client.run(convert, document)
        print("saved", pdf.name)


with tempfile.TemporaryDirectory() as folder:
    letter = Path(folder, "letter.txt")
    letter.write_text("Dear Ada")
    trio.run(main, letter)
