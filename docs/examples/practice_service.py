"""A small service to practise on. Run this file to serve it on port 8203.

Each POST starts a job, and is answered with 202 and ``{"id": 1}``. Polling the same path with the id added gives
``{"status": "running"}`` the first time, and then ``{"status": "finished", "download_url": "/results/1"}``.
"""

import contextlib
import json

import httpx
import trio

from trio_tasks.testing import serve

SALES = [{"order": number, "amount": 10 * number} for number in range(1, 251)]
PAGE_SIZE = 100


def convert(request):
    """Pretend to make a PDF of an uploaded document."""
    return lambda _: httpx.Response(200, content=b"%PDF-1.7\n%%EOF\n", headers={"Content-Type": "application/pdf"})


def export(request):
    """Give the sales as one CSV file if that is asked for, and otherwise as pages of JSON."""

    def as_csv(_):
        lines = ["order,amount\n", *(f"{sale['order']},{sale['amount']}\n" for sale in SALES)]
        return httpx.Response(200, text="".join(lines), headers={"Content-Type": "text/csv"})

    def as_page(fetch):
        start = int(fetch.url.params.get("after", 0))
        end = start + PAGE_SIZE
        page = {"rows": SALES[start:end], "total": len(SALES), "next": end if end < len(SALES) else None}
        return httpx.Response(200, json=page)

    return as_csv if json.loads(request.content).get("format") == "csv" else as_page


def count_words(request):
    text = json.loads(request.content)["text"]
    return lambda _: httpx.Response(200, json={"words": len(text.split())})


def add_contacts(request):
    """Take many contacts in one job, and list what became of each."""
    entries = [
        {"index": index, "id": index + 1} if "@" in contact["email"] else {"index": index, "error": "bad address"}
        for index, contact in enumerate(json.loads(request.content)["contacts"])
    ]
    return lambda _: httpx.Response(200, json=entries)


JOBS = {"conversions": convert, "exports": export, "word-counts": count_words, "contacts": add_contacts}


def make_service():
    """Return the service as an httpx transport."""
    results = []  # For each job, a function that answers a request for its result.
    polled = set()

    def answer(request):
        match request.method, request.url.path.strip("/").split("/"):
            case "POST", ["token"]:
                return httpx.Response(200, json={"access_token": "a-practice-token", "expires_in": 3600})
            case "POST", [kind] if kind in JOBS:
                results.append(JOBS[kind](request))
                return httpx.Response(202, json={"id": len(results)})
            case "GET", [kind, job_id] if job_id.isdecimal() and 0 < int(job_id) <= len(results):
                if kind == "results":
                    return results[int(job_id) - 1](request)
                if job_id in polled:
                    return httpx.Response(200, json={"status": "finished", "download_url": f"/results/{job_id}"})
                polled.add(job_id)
                return httpx.Response(200, json={"status": "running"})
        return httpx.Response(404, json={"error": "there is nothing at this path"})

    return httpx.MockTransport(answer)


def running(port=0):
    """Return an async context manager that runs the service and gives its URL."""
    return serve(make_service(), port=port)


async def main():
    async with running(8203) as url:
        print("Serving on", url, flush=True)
        await trio.sleep_forever()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        trio.run(main)
