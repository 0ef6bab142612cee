from typing import Any

import httpx

from trio_tasks import Operation


async def read_pages(job):
    rows, url = [], httpx.URL(job.result_url)
    while True:
        page = await job.get(str(url), dict[str, Any])
        rows += page["rows"]
        if not page.get("nextPageToken"):
            return rows
        url = url.copy_set_param("pageToken", page["nextPageToken"])


run_query = Operation("POST", "/queries", returns=list[Any], retrieve=read_pages)
