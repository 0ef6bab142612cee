"""CPU per job and throughput over TLS with a token, beside other clients. It exits with 1 if a target is missed."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import matplotlib.figure

from .clients import IN_FLIGHT
from .harness import certificates, fast_server, table

ROUNDS = 5
LATENCY = 0.05
CEILING = IN_FLIGHT / (3 * LATENCY)
CLIENTS = {  # The slow ones get fewer jobs.
    "obvious_loop": ("Trio + httpx, the obvious loop", 1000),
    "with_aiometer": ("aiometer + httpx", 1000),
    "azure_core": ("azure-core's async poller", 10_000),
    "ours_with_journal": ("trio_tasks with a journal", 10_000),
    "ours": ("trio_tasks", 10_000),
    "aiohttp_loop": ("a hand-written aiohttp loop", 10_000),
    "floor": ("floor: Trio streams + httptools", 10_000),
}
SERVERS = {
    "near": {},
    "distant": {"latency": LATENCY},
    "one cookie": {"cookie": "once"},
    "rotating cookie": {"cookie": "rotating"},
}
#: Each ratio is of two runs, which are a client and a server, and may have a target.
RATIOS = {
    "a job / the aiohttp loop's": (("ours", "near"), ("aiohttp_loop", "near"), 1.7),
    "the same with a journal": (("ours_with_journal", "near"), ("aiohttp_loop", "near"), 2.1),
    "a job / azure-core's": (("ours", "near"), ("azure_core", "near"), None),
    "a cookie from the server / none": (("ours", "one cookie"), ("ours", "near"), 1.15),
    "a new cookie in every reply / none": (("ours", "rotating cookie"), ("ours", "near"), None),
}


def run(name, url, folder, count):
    """Return the CPU milliseconds for each job, and the jobs per second."""
    command = [sys.executable, "-m", "benchmarks.clients", name, url, folder / "ca.pem", str(count)]
    seconds, wall = map(float, subprocess.check_output(command).split())
    return 1000 * seconds / count, count / wall


def measure(folder):
    certificates(folder)
    runs = [*((name, "near") for name in CLIENTS), ("ours", "one cookie"), ("ours", "rotating cookie")]
    figures = defaultdict(list)
    with contextlib.ExitStack() as stack:
        urls = {
            server: stack.enter_context(fast_server(cert=folder / "server.pem", **options))
            for server, options in SERVERS.items()
        }
        for _ in range(ROUNDS):
            for name, server in runs:
                figures[name, server].append(run(name, urls[server], folder, CLIENTS[name][1]))
        for name, (_, count) in CLIENTS.items():
            figures[name, "distant"].append(run(name, urls["distant"], folder, min(count, 3000)))
    cpu = {key: statistics.median(cpu for cpu, _ in rounds) for key, rounds in figures.items()}
    rate = {key: statistics.median(rate for _, rate in rounds) for key, rounds in figures.items()}
    return cpu, rate


def chart(cpu, path):
    figure = matplotlib.figure.Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    ratios = [cpu[name, "near"] / cpu["aiohttp_loop", "near"] for name in CLIENTS]
    colours = ["#1f6feb" if name.startswith("ours") else "#9aa4af" for name in CLIENTS]
    axes.bar_label(axes.barh([label for label, _ in CLIENTS.values()], ratios, color=colours), fmt="%.1fx", padding=3)
    axes.set_xlabel("CPU per job with TLS and a token, over aiohttp's (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    with tempfile.TemporaryDirectory() as folder:
        cpu, rate = measure(Path(folder))
    table(
        f"Instant jobs over TLS, {IN_FLIGHT} in flight, median of {ROUNDS} interleaved rounds",
        ["client", "CPU ms/job", "jobs/s", "share of ceiling at 50 ms"],
        [
            [label, f"{cpu[name, 'near']:.2f}", f"{rate[name, 'near']:.0f}", f"{rate[name, 'distant'] / CEILING:.0%}"]
            for name, (label, _) in CLIENTS.items()
        ],
    )
    ratios = [(label, cpu[one] / cpu[other], target) for label, (one, other, target) in RATIOS.items()]
    table(
        "Ratios of CPU", ["", "ratio", "target"], [[label, f"{ratio:.2f}", most or ""] for label, ratio, most in ratios]
    )
    chart(cpu, Path("build/cpu.png"))
    return 1 if any(most and ratio > most for _, ratio, most in ratios) else 0


if __name__ == "__main__":
    sys.exit(main())
