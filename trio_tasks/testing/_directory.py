"""A fake user directory, which creates users through "202 Accepted, poll, fetch" jobs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import attrs
import httpx
import trio

from ._service import FakeService, Stage

JsonObject: TypeAlias = dict[str, Any]


def _check_mail(body: JsonObject) -> str | None:
    """Return an error message if a new user's ``mail`` has no ``@``."""
    return None if "@" in str(body.get("mail")) else "mail is not a valid address"


@attrs.frozen
class FakeJob:
    """A job that a `FakeDirectory` has accepted.

    :param body: The JSON that was submitted.
    :param ends_at: The time on Trio's clock at which the job ends.
    :param error: The message with which the job fails, or None if it succeeds.
    """

    body: JsonObject = attrs.field(repr=False)
    ends_at: float
    error: str | None


class FakeDirectory(FakeService):
    """A fake user directory that works with the default dialect and with ``trio_tasks.users.create_user``.

    ``POST /users`` starts a job that creates a user, ``GET /tasks/ID`` polls the job, and ``GET /users/ID`` fetches the
    user. By default the directory accepts the same username twice, so that an item which was sent twice shows up twice
    in `users`. For example::

        service = FakeDirectory(duration=600)
        service.inject("poll", faults.bad_gateway(), times=3)
        async with open_client("https://directory.test", transport=service) as client:
            await client.run(create_user, NewUser("ada", "ada@example.org"))
        assert len(service.users) == 1

    :param duration: The seconds that each job takes, or a function that takes the submitted JSON and returns them.
    :param fail: A function that takes the submitted JSON, and returns an error message to make the job fail, or None.
        By default a job fails if its ``mail`` has no ``@``.
    :param idempotency_header: The header in which to accept an idempotency key. A submission that repeats an
        idempotency key gets the first reply again and starts no job. If its body differs, it gets a 422.
    :param lookup: Whether ``GET /users?username=...`` finds users. ``GET /users`` always lists all users.
    :param unique: Whether to answer 409 if a user with the submitted username exists. A user exists only once its job
        has ended.
    :param latency: The seconds that each reply takes to arrive.
    :param token: The bearer token that requests must have, if any. You may change this attribute at any time.
    """

    def __init__(
        self,
        *,
        duration: float | Callable[[JsonObject], float] = 0.05,
        fail: Callable[[JsonObject], str | None] = _check_mail,
        idempotency_header: str | None = None,
        lookup: bool = False,
        unique: bool = False,
        latency: float = 0.0,
        token: str | None = None,
    ) -> None:
        super().__init__(latency=latency, token=token)
        self.duration = duration
        self.fail = fail
        self._idempotency_header = idempotency_header
        self._lookup = lookup
        self._unique = unique
        #: Every job, in the order of acceptance. The job at index 0 and the user that it creates have the id 1.
        self.jobs: list[FakeJob] = []
        self._ids_by_username: defaultdict[str, list[int]] = defaultdict(list)
        self._id_by_idempotency_key: dict[str | None, int] = {}
        self._last_forgotten_id = 0

    @property
    def users(self) -> list[JsonObject]:
        """The users whose jobs have succeeded so far. This uses Trio's clock, so read it inside ``trio.run``."""
        return self._existing_users(range(1, len(self.jobs) + 1))

    def forget_jobs(self) -> None:
        """Answer 404 to polls for every job accepted so far. The jobs still run, and still create their users."""
        self._last_forgotten_id = len(self.jobs)

    def stage(self, request: httpx.Request) -> Stage:
        path = request.url.path
        if request.method != "GET":
            return "submit"
        if "/tasks/" in path:
            return "poll"
        return "fetch" if "/users/" in path else "lookup"

    def answer(self, request: httpx.Request) -> httpx.Response:
        match request.method, request.url.path.split("/")[1:]:
            case "POST", ["users"]:
                return self._submit(request)
            case "GET", ["tasks", id] if id.isdecimal() and self._last_forgotten_id < int(id) <= len(self.jobs):
                return httpx.Response(200, json=self._job_status(id))
            case "GET", ["users", id] if id.isdecimal() and (user := self._existing_user(int(id))):
                return httpx.Response(200, json=user)
            case "GET", ["users"] if not request.url.query:
                return httpx.Response(200, json=self.users)
            case "GET", ["users"] if self._lookup:
                ids = self._ids_by_username.get(request.url.params.get("username"), [])
                return httpx.Response(200, json=self._existing_users(ids))
        return httpx.Response(404, json={"message": "there is nothing at this path"})

    def _submit(self, request: httpx.Request) -> httpx.Response:
        """Answer ``POST /users``, and start a job unless the request is refused or repeats an idempotency key."""
        try:
            body = json.loads(request.content)
        except ValueError:
            body = None
        if not (isinstance(body, dict) and isinstance(body.get("username"), str) and "mail" in body):
            return httpx.Response(400, json={"message": "the body must be an object with username and mail"})
        idempotency_key = request.headers.get(self._idempotency_header) if self._idempotency_header else None
        if id := self._id_by_idempotency_key.get(idempotency_key):
            if self.jobs[id - 1].body != body:
                return httpx.Response(422, json={"message": "this key was used with another body"})
        elif self._unique and self._existing_users(self._ids_by_username[body["username"]]):
            return httpx.Response(409, json={"message": "this username is taken"})
        else:
            duration = self.duration(body) if callable(self.duration) else self.duration
            self.jobs.append(FakeJob(body, trio.current_time() + duration, self.fail(body)))
            id = len(self.jobs)
            self._ids_by_username[body["username"]].append(id)
            if idempotency_key:
                self._id_by_idempotency_key[idempotency_key] = id
        link = f"/tasks/{id}"
        return httpx.Response(202, headers={"Location": link}, json={"task": str(id), "self": link})

    def _job_status(self, id: str) -> JsonObject:
        """Return the body of the reply to a poll for an existing job."""
        job = self.jobs[int(id) - 1]
        if trio.current_time() < job.ends_at:
            return {"status": "running"}
        if job.error:
            return {"status": "stopped", "error": job.error}
        return {"status": "stopped", "result": f"/users/{id}"}

    def _existing_users(self, ids: Iterable[int]) -> list[JsonObject]:
        return [user for id in ids if (user := self._existing_user(id))]

    def _existing_user(self, id: int) -> JsonObject | None:
        """Return the user with this id, without its password, or None unless the user's job has succeeded."""
        if not 0 < id <= len(self.jobs):
            return None
        job = self.jobs[id - 1]
        if job.error or trio.current_time() < job.ends_at:
            return None
        return {"id": id} | {name: value for name, value in job.body.items() if name not in ("id", "password")}
