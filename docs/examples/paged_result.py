from typing import Any
from urllib.parse import urlencode

from trio_tasks import Operation


async def read_pages(job):
    rows, query = [], {}
    while True:
        page = await job.get(f"{job.result_url}?{urlencode(query)}", dict[str, Any])
        rows += page["rows"]
        if not page.get("nextPageToken"):
            return rows
        query = {"pageToken": page["nextPageToken"]}


run_query = Operation("POST", "/queries", returns=list[Any], retrieve=read_pages)
