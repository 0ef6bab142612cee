"""A service whose jobs take one item or a chunk, can be cancelled, and say when they began."""

import json
import math

import httpx
import trio

from trio_tasks import Chunks, Operation
from trio_tasks.dialects import Cancelling, Described, Description, Polling, Reading, Submitting
from trio_tasks.testing import FakeService

DIALECT = Described(
    Description(
        name="bulk",
        submit=Submitting(remember={"id": "body.id"}),
        poll=Polling(url="/jobs/{job.id}"),
        status=Reading(
            state="body.state", succeeded="done", failed="cancelled", result="body.made", unchanging="body.began"
        ),
        cancel=Cancelling(url="/jobs/{job.id}/cancel"),
    )
)
ONE = Operation("POST", "/jobs")
CHUNKED = Operation("POST", "/jobs", chunks=Chunks(max_items=2, max_jobs=2, atomic=True))
PROFILE = """
key = "name"
request.path = "/jobs"
[dialect]
name = "bulk"
submit.remember.id = "body.id"
poll.url = "/jobs/{job.id}"
status = { state = "body.state", succeeded = "done", failed = "cancelled", result = "body.made" }
cancel.url = "/jobs/{job.id}/cancel"
"""


def named(count):
    return [{"name": f"n{number}"} for number in range(count)]


class Bulk(FakeService):
    def __init__(self, duration=math.inf):
        super().__init__()
        self.duration, self.jobs, self.cancelled, self.most_running = duration, [], [], 0
        #: Whether a job is forgotten once it has been seen to be done.
        self.tells_once = False

    def stage(self, request):
        return "poll" if request.method == "GET" else "fetch" if "cancel" in request.url.path else "submit"

    def finish(self, *numbers):
        for number in numbers:
            self.jobs[number]["ends"] = -math.inf

    def answer(self, request):
        now = trio.current_time()
        match request.url.path.split("/")[2:]:
            case []:
                self.jobs.append(
                    {"ends": now + self.duration, "began": len(self.jobs), "sent": json.loads(request.content)}
                )
                self.most_running = max(self.most_running, sum(job.get("ends", now) > now for job in self.jobs))
                return httpx.Response(202, json={"id": f"j{len(self.jobs) - 1}", "began": len(self.jobs) - 1})
            case [name, "cancel"]:
                self.cancelled.append(name)
                return httpx.Response(204)
            case [name] if job := self.jobs[int(name[1:])]:
                state = "cancelled" if name in self.cancelled else "running" if now < job["ends"] else "done"
                if state == "done" and self.tells_once:
                    self.jobs[int(name[1:])] = {}
                return httpx.Response(200, json={"state": state, "began": job["began"], "made": name})
        return httpx.Response(404, json={"message": "no such job"})
