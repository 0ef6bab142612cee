"""The manual's profile for a directory that is not built in, whose replies wrap a user in an envelope."""

import json
from pathlib import Path

import httpx
import pytest

PROFILE = Path(__file__).parents[2] / "docs/examples/own_directory.toml"


class People(httpx.MockTransport):
    def __init__(self):
        super().__init__(self.answer)
        self.people = []
        #: The values that the service stores for a POST or a PATCH, whatever it is sent.
        self.imposed = {"POST": {}, "PATCH": {}}

    def answer(self, request):
        if request.method == "GET":
            found = [person for person in self.people if person["login"] == request.url.params["login"]]
            return httpx.Response(200, json={"person": found[0]}) if found else httpx.Response(404, json={})
        if request.method == "POST":
            person = {"uid": len(self.people) + 1}
            self.people.append(person)
        else:
            person = self.people[int(request.url.path.rpartition("/")[2]) - 1]
        person |= json.loads(request.content) | self.imposed[request.method]
        return httpx.Response(200, json={"person": person})


@pytest.fixture
def service():
    return People()


@pytest.fixture
def sync(command, leaping_time, tmp_path, service):
    def run(row, *options):
        (tmp_path / "a.csv").write_text(f"login,name,department,locked\n{row}\n")
        return command(service, "import", "a.csv", "--profile", PROFILE, "--update", *options)

    return run


def test_a_person_is_created_updated_and_adopted(sync, service):
    assert sync("ada,Ada,Sales,no").exit_code == 0
    assert sync("ada,Ada,Legal,no").exit_code == 0
    assert sync("ada,Ada,Legal,yes", "--adopt", "--journal", "another").exit_code == 0
    assert service.people == [{"uid": 1, "login": "ada", "name": "Ada", "department": "Legal", "locked": True}]


def test_a_wrapped_reply_that_shows_a_leaver_still_active_fails_the_row(sync, service):
    sync("ada,Ada,Sales,no")
    service.imposed["PATCH"] = {"locked": False}
    result = sync("ada,Ada,Sales,yes")
    assert result.exit_code == 1
    assert "still active" in result.output


def test_a_leaver_whom_a_wrapped_reply_shows_created_active_is_disabled(sync, service):
    service.imposed["POST"] = {"locked": False}
    assert sync("ada,Ada,Sales,yes").exit_code == 0
    assert service.people[0]["locked"] is True
