"""`nox` runs every check that needs nothing but Python. The other sessions are extra."""

import os
import sys

import nox

nox.options.sessions = ["lint", "types", "tests", "docs"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
PROJECT = nox.project.load_toml("pyproject.toml")


def install(session, group):
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, group))


@nox.session
def lint(session):
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session):
    install(session, "types")
    session.run("mypy")
    session.run("mypy", "--platform", "win32", "--cache-dir", ".mypy_cache/win32")


@nox.session
def tests(session):
    install(session, "test")
    # Many tests start Python. Where it may not keep bytecode, each of them would compile every import again.
    session.run("pytest", "-n", "auto", *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
def windows_rules(session):
    """Run the tests of files, journals and the command line again, with Windows' rules for files imposed."""
    install(session, "test")
    tests = "cli", "files", "journal", "results", "runner", "test_files.py", "test_windows.py"
    environment = {
        "PYTHONPATH": os.path.abspath("tests/windows"),
        "WINDOWS_RULES": "1",
        "PYTHONDONTWRITEBYTECODE": None,
    }
    chosen = "-m", "not conformance and not more_seeds and not posix_only"
    session.run(
        "pytest", "-n", "auto", *chosen, *(session.posargs or [f"tests/{one}" for one in tests]), env=environment
    )


@nox.session
def seeds(session):
    """Run the simulation's fixed seeds that `tests` leaves out."""
    install(session, "test")
    session.run("pytest", "-n", "auto", "-m", "more_seeds", *session.posargs)


@nox.session
def simulate(session):
    """Run as many fresh seeds of the simulation as are named after `--`, or tell the story of `--seed N`."""
    session.install("-e", ".")
    session.run("python", "-m", "tests.simulation", *session.posargs)


@nox.session
def docs(session):
    install(session, "docs")
    session.run("sphinx-build", "-W", "-E", "-q", "docs", "docs/_build")


@nox.session
def conformance(session):
    """Install the real servers and vendors' SDKs, and test on them. The manual says what it needs."""
    install(session, "conformance")
    servers = session.cache_dir.resolve() / "servers"
    if not (servers / "node_modules").exists():
        package = "@microsoft.azure/autorest.testserver@3.3.51"
        session.run("npm", "install", "--silent", "--prefix", str(servers), package, external=True)
    if not (servers / "meilisearch").exists():
        create = ["micromamba", "create", "-qy", "-p", str(servers / "meilisearch"), "--platform", "linux-64"]
        session.run(*create, "-c", "conda-forge", "meilisearch=1.5.1", "sysroot_linux-64", external=True)
    if not (servers / "pygeoapi/bin/flask").exists():
        session.run(sys.executable, "-m", "venv", str(servers / "pygeoapi"), external=True)
        session.run(str(servers / "pygeoapi/bin/pip"), "install", "-q", "pygeoapi==0.21.0", external=True)
    if not (servers / "ogx/bin/ogx").exists():
        create = ["micromamba", "create", "-qy", "-p", str(servers / "ogx"), "-c", "conda-forge"]
        session.run(*create, "python=3.12", "pip", external=True)
        session.run(str(servers / "ogx/bin/pip"), "install", "-q", "ogx==1.5.0", external=True)
    if not (servers / "scim/bin/scim2-server").exists():
        session.run(sys.executable, "-m", "venv", str(servers / "scim"), external=True)
        session.run(str(servers / "scim/bin/pip"), "install", "-q", "scim2-server==0.8.3", external=True)
    if not (servers / "firebase/node_modules").exists():
        package = "firebase-tools@15.38.1"
        session.run("npm", "install", "--silent", "--prefix", str(servers / "firebase"), package, external=True)
    if not list(servers.glob("sdks/lib/*/site-packages/msgraph")):
        sdks = "okta==3.4.6", "msgraph-sdk==1.65.0", "auth0-python==6.8.0", "python-keycloak==7.1.1"
        session.run(sys.executable, "-m", "venv", str(servers / "sdks"), external=True)
        session.run(str(servers / "sdks/bin/pip"), "install", "-q", *sdks, external=True)
    if not (servers / "jobs/bin/moto_server").exists():
        packages = "moto[server]==5.2.7", "fastmcp[tasks]==4.2.8"
        session.run(sys.executable, "-m", "venv", str(servers / "jobs"), external=True)
        session.run(str(servers / "jobs/bin/pip"), "install", "-q", *packages, external=True)
    if not (servers / "trino").exists():  # It runs on the machine's own Java, so the platform does not matter.
        create = ["micromamba", "create", "-qy", "-p", str(servers / "trino"), "--platform", "linux-64", "--no-deps"]
        session.run(*create, "-c", "conda-forge", "trino-server=434", external=True)
    session.run("pytest", "-m", "conformance", *session.posargs, env={"CONFORMANCE_SERVERS": str(servers)})


@nox.session
def bench(session):
    """Run the benchmarks named after `--`, or all of them."""
    install(session, "bench")
    for name in session.posargs or [
        "cpu",
        "commands",
        "waiting",
        "polling",
        "limits",
        "steady_limits",
        "outages",
        "nginx",
        "transfer",
        "large_file",
        "model_batches",
        "reading",
        "soak",
    ]:
        session.run("python", "-m", f"benchmarks.{name}")
