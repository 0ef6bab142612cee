"""Peak memory and time of a whole import of model requests, with journal and report, at two sizes of file."""

import csv
import itertools
import json
import sys
import tempfile
from pathlib import Path

from .harness import QuietHandler, peak_and_time, table, threaded_server
from .services import openai_result

SIZES = 5_000, 50_000
ids, results = itertools.count(), {}


def prompt(n):
    return f"Question {n:07}." + " Say this backwards, and nothing else." * 105


def anthropic_result(request):
    content = [{"type": "text", "text": request["params"]["messages"][-1]["content"][::-1]}]
    return {"custom_id": request["custom_id"], "result": {"type": "succeeded", "message": {"content": content}}}


class Handler(QuietHandler):
    """Both services. A batch has ended by its first poll, and lists its answers last first."""

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/batches":
            return self.send(id=json.loads(content)["input_file_id"], status="validating")
        name = f"id{next(ids)}"
        if self.path == "/v1/files":
            results[name] = [openai_result(json.loads(line)) for line in content.splitlines() if line.startswith(b"{")]
            return self.send(id=name)
        results[name] = [anthropic_result(request) for request in json.loads(content)["requests"]]
        return self.send(id=name, processing_status="in_progress")

    def do_GET(self):
        name = self.path.removesuffix("/content").rpartition("/")[2]
        count = len(results[name])
        if self.path.endswith("/content"):
            self.reply(200, "".join(f"{json.dumps(one)}\n" for one in reversed(results[name])).encode())
        elif self.path.startswith("/v1/batches/"):
            counts = {"total": count, "completed": count, "failed": 0}
            self.send(id=name, status="completed", output_file_id=name, request_counts=counts)
        else:
            counts = {"succeeded": count}
            self.send(id=name, processing_status="ended", results_url=f"{self.path}/content", request_counts=counts)

    def send(self, **body):
        self.reply(200, json.dumps(body).encode())


def write(profile, folder, rows):
    """Write the input, and return the arguments that name it."""
    with (file := folder / ("in.csv" if profile == "openai-chat" else "in.jsonl")).open("w", newline="") as out:
        if profile == "openai-chat":
            csv.writer(out).writerows(itertools.chain([["prompt"]], ([prompt(n)] for n in range(rows))))
            return file, "--set", "model=m"
        for n in range(rows):
            body = {"model": "m", "max_tokens": 2000, "messages": [{"role": "user", "content": prompt(n)}]}
            openai = {"method": "POST", "url": "/v1/chat/completions", "body": body}
            print(json.dumps({"custom_id": f"r{n}", **(openai if profile == "openai" else {"params": body})}), file=out)
    return (file,)


ANSWERS = {
    "openai": lambda line: line["result"]["response"]["body"]["choices"][0]["message"]["content"],
    "anthropic": lambda line: line["result"]["result"]["message"]["content"][0]["text"],
    "openai-chat": lambda line: line["answer"],
}


def measure(url, profile, rows):
    with tempfile.TemporaryDirectory(dir=".") as name:
        report = Path(name, "report.jsonl")
        options = "--profile", profile, "--url", url, "--report", report, "--quiet"
        figures = peak_and_time("trio_tasks", "import", *write(profile, Path(name), rows), *options)
        with report.open() as lines:
            for n, line in zip(range(rows), map(json.loads, lines), strict=True):
                assert (line["outcome"], ANSWERS[profile](line)) == ("succeeded", prompt(n)[::-1])
    assert sum(map(len, results.values())) == rows
    results.clear()
    return figures


if __name__ == "__main__":
    rows = []
    with threaded_server(Handler) as url:
        for profile in sys.argv[1:] or ANSWERS:
            small, large = (measure(url, profile, size) for size in SIZES)
            for unit, a, b in zip(("peak MiB", "seconds"), small, large, strict=True):
                rows.append([f"{profile}, {unit}", f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"])
    table("Model requests and answers of 4 KB", ["", *(f"{size:,} rows" for size in SIZES), "ratio"], rows)
