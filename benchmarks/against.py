"""CPU per job beside another commit's, in interleaved rounds: python -m benchmarks.against COMMIT."""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import certifi

from .harness import fast_server, table

ROUNDS, JOBS = 9, 10_000


def cpu_per_job(folder, client, url):
    """A module is imported from the folder that it is run in."""
    command = [sys.executable, "-m", "benchmarks.clients", client, url, certifi.where(), str(JOBS)]
    return 1000 * float(subprocess.check_output(command, cwd=folder).split()[0]) / JOBS


def main(commit):
    rows = []
    with tempfile.TemporaryDirectory(dir=".") as other, fast_server() as url:  # A journal must go to the same disk.
        archive = subprocess.check_output(["git", "archive", commit, "trio_tasks"])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        shutil.copytree("benchmarks", Path(other, "benchmarks"))
        for client in "ours", "ours_with_journal":
            rounds = [[cpu_per_job(folder, client, url) for folder in (".", other)] for _ in range(ROUNDS)]
            here, there = map(statistics.median, zip(*rounds, strict=True))
            rows.append([client, f"{here:.3f}", f"{there:.3f}", f"{here / there:.3f}"])
    table(f"CPU ms per job, median of {ROUNDS} rounds", ["client", "here", commit, "ratio"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
