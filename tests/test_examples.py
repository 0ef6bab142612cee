"""The manual's examples run as shown. pytest collects those that are tests themselves."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from .sheets import check

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs/examples"
ADA = "User(id=1, username='ada', mail='ada@example.org', extra={})\n"
OUTPUTS = {
    "athena": "",  # tests/conformance/test_any_job.py runs it.
    "marketo": "",  # tests/cli/test_example_profiles.py runs it.
    "cancelled_batch": "".join(f"collected later: user{n}\n" for n in range(3)),
    "csv_ingest": "",  # tests/engine/job/test_preparing.py runs its operation.
    "first_job": ADA,
    "four_users": "['dee', 'ada', 'cyd', 'bob']\n",
    "from_asyncio": "['ada', 'bob']\n",
    "key_in_the_body": "",  # tests/engine/job/test_submission.py runs its operation.
    "own_description": "cloud-foundry\n",
    "own_operation": "Account(id=1, username='ada')\nfailed: mail is not a valid address\n",
    "paged_result": "",  # tests/results/test_whole_results.py runs its operation.
    "pipeline": "every account has a mailbox: True\n",
    "progress_page": "submit {'pending': 2}\ncollect {'failed': 1, 'succeeded': 1}\n"
    "  bob, in run 2: mail is not a valid address\n",
    "resumed_batch": "100 outcomes, 100 users\n",
    "upload_and_save": "saved letter.pdf\n",
    "renewing_token": "{'words': 3}\n",
    "own_service": "Count(words=3)\n",
    "large_export": "total: 313750\n",
    "bulk_api": "nowhere was not added: bad address\n250 added\n",
    "stream_of_outcomes": "user7 failed: mail is not a valid address\n199 created\n",
    "traced_jobs": "job mail is not a valid address ['POST', 'GET']\njob ok ['POST', 'GET', 'GET']\n",
    "two_processes": ADA,
    "vendor_sdk": "[Account(id=1, username='ada'), Account(id=2, username='bob')]\n[Account(id=2, username='bob')]\n"
    "Account(id=1, username='ada') None\n",
    "webhook": "ada after 1 poll\n",
}


# tests/test_web_service.py and tests/conformance/test_celery.py run the first two. The examples run the third.
SERVED = "web_service", "celery_worker", "practice_service"
SCRIPTS = [path for path in sorted(EXAMPLES.glob("*.py")) if not path.match("test_*") and path.stem not in SERVED]


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_an_example_prints_what_it_should(path):
    result = subprocess.run([sys.executable, "-W", "error", path], capture_output=True, text=True, timeout=120)
    assert (result.stderr, result.stdout) == ("", OUTPUTS[path.stem])


def test_the_readme_shows_the_first_example():
    shown = textwrap.dedent((ROOT / "README.rst").read_text().split(".. code-block:: python\n")[1].split("\n**")[0])
    assert shown.split() == (EXAMPLES / "first_job.py").read_text().split()


def test_the_example_profile(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Login,E-Mail,First Name,Start Date,Groups,Salary\nada,a@b,Ada,03/04/2025,x;y,1"
    )
    body = {"source": "hr-export", "username": "ada", "mail": "a@b", "name": {"given": "Ada"}}
    assert check(path, EXAMPLES / "staff.toml") == ({2: body | {"start_date": "2025-04-03", "groups": ["x", "y"]}}, {})
