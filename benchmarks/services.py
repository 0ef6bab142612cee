"""Services whose jobs are instant. Each answer is a status, a body that is JSON or bytes, and any lines of headers."""

import functools
import itertools
import json
import re
import uuid
from urllib.parse import parse_qsl

GROUPS = [f"Team {number}" for number in range(40)]
PAGE = 1000
NOT_FOUND = "404 Not Found", {}


class Services:
    """Chooses a service by the first part of the path."""

    def __init__(self):
        self.serials = itertools.count(1)
        self.directories = {"scim": Scim(), "echoing-scim": Scim(echoes_groups=True)}
        self.prompts = {}

    def answer(self, request):
        path, _, query = request.target.partition("?")
        match path.split("/")[1:]:
            case [name, *parts] if name in self.directories:
                return self.directories[name].answer(request, parts, dict(parse_qsl(query)))
            case ["conversions", *parts]:
                return self.conversion(parts)
            case ["exports", rows, *parts]:
                return export(int(rows), parts)
            case ["v1", *parts]:
                return self.model_batch(request, parts)
            case parts:
                return self.directory(request, parts)

    def directory(self, request, parts):
        match parts:
            case ["users"]:
                n = next(self.serials)
                return "202 Accepted", {"task": str(n), "self": f"/tasks/{n}"}, f"Location: /tasks/{n}\r\n"
            case ["tasks", n]:
                return "200 OK", {"status": "stopped", "result": f"/users/{n}"}
            case ["azure"]:  # The same three requests, in the protocol that azure-core speaks.
                n = next(self.serials)
                return "202 Accepted", {"id": str(n)}, f"Operation-Location: {request.origin}/azure/{n}\r\n"
            case ["azure", n]:
                return "200 OK", {"status": "Succeeded", "resourceLocation": f"{request.origin}/users/{n}"}
            case ["users", n]:
                return "200 OK", {"id": int(n), "username": f"user{n}", "mail": f"user{n}@example.org"}
            case ["slow", "users"]:
                return "202 Accepted", {"task": "0", "self": "/slow/task"}
            case ["slow", "task"]:
                return "200 OK", {"status": "running"}
        return NOT_FOUND

    def conversion(self, parts):
        match parts:
            case []:
                return "202 Accepted", {"id": str(next(self.serials)), "status": "queued"}
            case [n]:
                return "200 OK", {"id": n, "status": "finished", "download_url": f"/conversions/{n}/file"}
            case [n, "file"]:
                return "200 OK", f"%PDF-1.7 {n} ".encode().ljust(1024, b"x"), "Content-Type: application/pdf\r\n"
        return NOT_FOUND

    def model_batch(self, request, parts):
        """OpenAI's batches. A batch has the id of its file."""
        match parts:
            case ["files"]:
                name = f"file{next(self.serials)}"
                self.prompts[name] = [json.loads(line) for line in request.body.splitlines() if line.startswith(b"{")]
                return "200 OK", {"id": name}
            case ["batches"]:
                return "200 OK", {"id": json.loads(request.body)["input_file_id"], "status": "validating"}
            case ["batches", name]:
                count = len(self.prompts[name])
                counts = {"total": count, "completed": count, "failed": 0}
                return "200 OK", {"id": name, "status": "completed", "output_file_id": name, "request_counts": counts}
            case ["files", name, "content"]:
                return "200 OK", "".join(f"{json.dumps(openai_result(one))}\n" for one in self.prompts[name]).encode()
        return NOT_FOUND


def openai_result(request):
    message = {"role": "assistant", "content": request["body"]["messages"][-1]["content"][::-1]}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    response = {"status_code": 200, "body": {"choices": [choice]}}
    return {"custom_id": request["custom_id"], "response": response, "error": None}


def export(rows, parts):
    match parts:
        case []:
            return "202 Accepted", {"id": "1"}
        case ["status"]:
            return "200 OK", {"status": "finished"}
        case ["pages", number]:
            following = int(number) + 1
            cursor = json.dumps(following if following * PAGE < rows else None)
            page = f'{{"next": {cursor}, "rows": {sales(following % 10)}}}'.replace("PAGE", number)
            return "200 OK", page.encode(), "Content-Type: application/json\r\n"
    return NOT_FOUND


@functools.cache
def sales(seed):
    def sale(n):
        customer = {"name": f"Customer {n * 7919 % 5003}", "country": ("DE", "FR", "JP")[n % 3]}
        return {
            "order": f"PAGE-{n}",
            "day": f"2026-{seed + 1:02}-{n % 28 + 1:02}",
            "total": n / 4,
            "customer": customer,
        }

    return json.dumps([sale(n) for n in range(PAGE)])


class Scim:
    """As much of SCIM 2.0 as an import, an update and links need."""

    def __init__(self, *, echoes_groups=False):
        """Some services answer each change to a group with all its members, even if they are asked not to."""
        self.echoes_groups = echoes_groups
        self.users = {}
        self.groups = {str(uuid.uuid4()): name for name in GROUPS}
        self.members = {group_id: [] for group_id in self.groups}
        self.by_name = {}

    def answer(self, request, parts, query):
        match request.method, *parts:
            case "POST", "Users":
                return self.create(json.loads(request.body))
            case "GET", "Users":
                return "200 OK", self.list_users(query)
            case "GET", "Users", user_id:
                return "200 OK", self.users[user_id]
            case "PATCH", "Users", user_id:
                return "200 OK", self.patch(self.users[user_id], json.loads(request.body)["Operations"])
            case "GET", "Groups":
                return "200 OK", self.list_groups(query)
            case "PATCH", "Groups", group_id:
                [member] = json.loads(request.body)["Operations"][0]["value"]
                self.users[member["value"]].setdefault("groups", []).append({"value": group_id, "type": "direct"})
                self.members[group_id].append(member | {"display": self.users[member["value"]]["displayName"]})
                if self.echoes_groups:
                    return "200 OK", {
                        "id": group_id,
                        "displayName": self.groups[group_id],
                        "members": self.members[group_id],
                    }
                return "204 No Content", b""
        return NOT_FOUND

    def create(self, user):
        if user["userName"] in self.by_name:
            return "409 Conflict", {"scimType": "uniqueness", "detail": "the user exists"}
        user.pop("password", None)
        user["id"] = str(uuid.uuid4())
        user["meta"] = {"resourceType": "User", "created": "2026-05-04T09:30:00Z", "location": f"/Users/{user['id']}"}
        self.users[user["id"]] = self.by_name[user["userName"]] = user
        return "201 Created", user

    def list_users(self, query):
        if "filter" in query:
            user = self.by_name.get(wanted_by(query["filter"]))
            return listing([user] if user else [])
        start = int(query.get("startIndex", 1))
        page = itertools.islice(self.users.values(), start - 1, start - 1 + int(query["count"]))
        return listing(list(page)) | {"startIndex": start, "totalResults": len(self.users)}

    def list_groups(self, query):
        wanted = wanted_by(query["filter"])
        return listing([{"id": id_, "displayName": name} for id_, name in self.groups.items() if name == wanted])

    def patch(self, user, operations):
        for operation in operations:
            schema, _, path = operation["path"].rpartition(":")
            place = user.setdefault(schema, {}) if schema else user
            *parents, name = path.split(".")
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = operation["value"]
        return user


def wanted_by(scim_filter):
    return re.search('"(.*)"', scim_filter)[1]


def listing(resources):
    schemas = ["urn:ietf:params:scim:api:messages:2.0:ListResponse"]
    return {"schemas": schemas, "totalResults": len(resources), "Resources": resources}
