"""CPU and peak memory of each command, at a usual size and at ten times that, beside another commit's.

    python -m benchmarks.commands [--against COMMIT] [--seed N] [CASE ...]

Every command speaks TLS and renews its token. It exits with 1 if a figure misses its target.
"""

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl

from .harness import certificates, fast_server, table, unpack_commit, usage_of
from .services import GROUPS

#: The most CPU that a command may take beside the other commit's, where that is not 1.
TARGETS = {"scim_create": 0.6, "plan": 0.6, "save_small_files": 0.6}
#: The most that CPU for each row, or peak memory, may grow at ten times the size.
MOST_GROWTH = 1.3
#: How often each release runs at the usual size. At ten times that size, each runs once.
ROUNDS = 3

CONVERT = """
request.path = "/conversions"
form = { document = "{file}", to = "pdf" }
[dialect]
name = "convert"
submit.remember = { id = "body.id" }
poll.url = "/conversions/{job.id}"
status = { state = "body.status", succeeded = "finished", result_url = "{body.download_url}" }
"""
EXPORT = """
request.path = "/exports/ROWS"
body = { report = "sales" }
[dialect]
name = "export"
submit.remember = { id = "body.id" }
poll.url = "/exports/ROWS/status?id={job.id}"
status = { state = "body.status", succeeded = "finished", result_url = "/exports/ROWS/pages/0" }
result = { records = "body.rows", cursor = "body.next", next_url = "/exports/ROWS/pages/{cursor}" }
"""


class Bench:
    """A folder and a fresh server, in which one release runs one case."""

    def __init__(self, release, folder, url, size, seed):
        self.release = release
        self.folder = folder
        self.url = url
        self.size = size
        self.draw = random.Random(seed)

    def run(self, *arguments, below=""):
        """Run a command that must succeed, and return its CPU seconds and its peak memory."""
        environment = os.environ | {
            "PYTHONPATH": str(self.release),
            "SSL_CERT_FILE": str(self.folder.parent / "ca.pem"),
            "TRIO_TASKS_CLIENT_ID": "benchmark",
            "TRIO_TASKS_CLIENT_SECRET": "a-secret-of-the-benchmark",
        }
        options = "--url", self.url + below, "--token-url", f"{self.url}/token"
        with (self.folder / "stdout").open("w") as stdout:
            return usage_of("trio_tasks", *arguments, *options, cwd=self.folder, env=environment, stdout=stdout)

    def word(self):
        letters = self.draw.choices(string.ascii_lowercase + "éö", k=self.draw.randint(4, 10))
        return "".join(letters).title()

    def write_sheet(self, name, rows):
        if name.endswith(".xlsx"):
            workbook = openpyxl.Workbook(write_only=True)
            sheet = workbook.create_sheet()
            for values in rows[0], *(row.values() for row in rows):
                sheet.append(list(values))
            workbook.save(self.folder / name)
            return
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def logins(self):
        return [f"u{number}" for number in self.draw.sample(range(10**6, 10**7), self.size)]

    def users(self):
        return [{"Username": login, "Mail": f"{login}@example.org", "Office": self.word()} for login in self.logins()]

    def staff(self):
        return [
            {
                "Login": f"{login}@example.org",
                "Email": f"{login}@example.org",
                "First name": self.word(),
                "Last name": self.word(),
                "Job title": f"{self.word()} {self.word()}",
                "Phone": f"+44 20 7946 {self.draw.randrange(10_000):04}",
                "Employee number": f"E{login[1:]}",
                "Department": self.word(),
                "Active": self.draw.choice(["yes"] * 19 + ["no"]),
                "Password": f"{self.draw.getrandbits(64):x}!Aa",
            }
            for login in self.logins()
        ]

    def check_report(self):
        with (self.folder / "report.csv").open(newline="", encoding="utf-8-sig") as file:
            assert [row["outcome"] for row in csv.DictReader(file)] == ["succeeded"] * self.size


def import_users(bench, name):
    usage = bench.run("import", name, "--report", "report.csv")
    bench.check_report()
    return usage


def import_csv(bench):
    bench.write_sheet("users.csv", bench.users())
    return import_users(bench, "users.csv")


def import_xlsx(bench):
    bench.write_sheet("users.xlsx", bench.users())
    return import_users(bench, "users.xlsx")


def rerun(bench):
    import_csv(bench)
    return import_users(bench, "users.csv")


def import_staff(bench, staff, *options, below="/scim"):
    bench.write_sheet("staff.csv", staff)
    return bench.run("import", "staff.csv", "--profile", "scim", *options, below=below)


def scim_create(bench):
    usage = import_staff(bench, bench.staff(), "--report", "report.csv")
    bench.check_report()
    return usage


def plan(bench):
    """Everyone is at the service, the journal knows none of them, and a tenth of the rows differ."""
    staff = bench.staff()
    import_staff(bench, staff, "--journal", "another.journal")
    for row in staff[::10]:
        row["Department"] = bench.word()
    return import_staff(bench, staff, "--update", "--adopt", "--dry-run")


def update_with_links(bench, below="/scim"):
    """Everyone gets a new title and joins a group, and all but the first get a manager."""
    staff = bench.staff()
    import_staff(bench, staff, below=below)
    for index, row in enumerate(staff):
        row["Job title"] = bench.word()
        row["Groups"] = bench.draw.choice(GROUPS)
        row["Manager"] = staff[(index - 1) // 8]["Login"] if index else ""
    usage = import_staff(bench, staff, "--update", "--links", "--report", "report.csv", below=below)
    bench.check_report()
    return usage


def links_with_echoed_groups(bench):
    return update_with_links(bench, "/echoing-scim")


def save_small_files(bench):
    (bench.folder / "convert.toml").write_text(CONVERT)
    (bench.folder / "in").mkdir()
    names = [f"in/{login}.docx" for login in bench.logins()]
    for name in names:
        (bench.folder / name).write_bytes(bench.draw.randbytes(1024))
    usage = bench.run("run", *names, "--profile", "convert.toml", "--save", "out")
    assert [file.stat().st_size for file in (bench.folder / "out").glob("*.pdf")] == [1024] * bench.size
    return usage


def export(bench, *options):
    (bench.folder / "export.toml").write_text(EXPORT.replace("ROWS", str(bench.size)))
    return bench.run("run", "--profile", "export.toml", *options)


def export_to_file(bench):
    usage = export(bench, "--output", "sales.jsonl")
    assert (bench.folder / "sales.jsonl").read_bytes().count(b"\n") == bench.size
    return usage


def export_to_folder(bench):
    usage = export(bench, "--save", "out")
    assert len(json.loads((bench.folder / "out/export.json").read_text())) == bench.size
    return usage


def export_to_stdout(bench):
    usage = export(bench)
    assert len(json.loads((bench.folder / "stdout").read_text())) == bench.size
    return usage


def prompts(bench):
    rows = [{"Prompt": " ".join(bench.word() for _ in range(60))} for _ in range(bench.size)]
    bench.write_sheet("prompts.csv", rows)
    usage = bench.run("import", "prompts.csv", "--profile", "openai-chat", "--set", "model=m", "--report", "report.csv")
    bench.check_report()
    return usage


#: Each case with its usual size, in rows, files or records.
CASES = {
    import_csv: 2000,
    import_xlsx: 2000,
    rerun: 2000,
    scim_create: 2000,
    plan: 2000,
    update_with_links: 500,
    links_with_echoed_groups: 500,
    save_small_files: 1000,
    export_to_file: 100_000,
    export_to_folder: 100_000,
    export_to_stdout: 14_000,
    prompts: 5000,
}


def measure(case, release, root, size, seed):
    folder = root / "case"
    folder.mkdir()
    with fast_server(cert=root / "server.pem") as url:
        usage = case(Bench(release, folder, url, size, seed))
    shutil.rmtree(folder)
    return usage


def compare(cases, commit, seed, root):
    """Yield a row of the table for each case, and whether it meets its targets."""
    certificates(root)
    releases = Path.cwd(), unpack_commit(commit, root / "other")
    for release in releases:  # As an installation does.
        subprocess.run([sys.executable, "-m", "compileall", "-q", release / "trio_tasks"], check=True)
    start = usage_of("trio_tasks", "--version", stdout=subprocess.DEVNULL).cpu
    for case in cases:
        size = CASES[case]
        rounds = [[measure(case, release, root, size, seed) for release in releases] for _ in range(ROUNDS)]
        usual, usual_before = map(statistics.median_low, zip(*rounds, strict=True))
        large, large_before = (measure(case, release, root, 10 * size, seed) for release in releases)
        ratios = usual.cpu / usual_before.cpu, large.cpu / large_before.cpu
        growth = (large.cpu - start) / (usual.cpu - start) / 10, large.peak / usual.peak
        is_met = max(ratios) <= TARGETS.get(case.__name__, 1) and max(growth) <= MOST_GROWTH
        figures = usual.cpu, large.cpu, *ratios, *growth
        yield [case.__name__.replace("_", " "), f"{size:,}", *(f"{figure:.2f}" for figure in figures)], is_met


def main():
    by_name = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(by_name))
    parser.add_argument("--against", default="b30b2f5", metavar="COMMIT")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    cases = [by_name[name] for name in options.cases or by_name]
    with tempfile.TemporaryDirectory(dir=".") as root:  # Not the system's, which may be in memory.
        results = list(compare(cases, options.against, options.seed, Path(root).resolve()))
    table(
        f"Commands beside {options.against}, with seed {options.seed}",
        ["command", "size", "CPU s", "at 10x", "ratio", "at 10x", "growth per row", "of memory", ""],
        [[*row, "" if is_met else "MISSED"] for row, is_met in results],
    )
    return 0 if all(is_met for _, is_met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
