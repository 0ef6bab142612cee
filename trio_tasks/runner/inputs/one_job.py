"""The input of ``run`` with no paths: a single job, such as an export."""

from __future__ import annotations

import bisect
import json
import re
from typing import TYPE_CHECKING, ClassVar

from ... import ConfigError, JournalRecord, Mask
from ..._model.plain_data import sha256_of
from ..._model.secret_names import is_among
from .. import failures
from ..item import RowItem
from ..profile.load import SuppliedColumns
from ..profile.profile import Profile
from .base import Input, file_name

if TYPE_CHECKING:
    from ..run import Run

#: Matches the key that release 0.3.0 gave a single job. Its digest has 8 digits, where a current key's has 10.
EARLIER_JOB_KEY = re.compile(r"job-[0-9a-f]{8}-\d+")
#: The upper bound of the binary search for the number of the latest job.
_MOST_JOBS = 1 << 30


class OneJob(Input):
    """A single job. Each run resumes it until it has succeeded or failed, and the run after that starts a new one.

    The job's key is ``job-DIGEST-N``. The digest is that of the request, and N numbers the jobs with that request
    from 1.
    """

    noun = "job"
    given = SuppliedColumns()
    repeats_by_itself = True
    save_option = "--output FILE"
    advice: ClassVar = {failures.INVALID: (), failures.REFUSED: (), failures.EDITED: ()}

    def __init__(self, name: str) -> None:
        #: The name under which ``--save`` stores the job's result.
        self._name = name
        #: The job's key without its number, which is the same for all jobs with this request. `read` sets it.
        self._key_prefix = ""

    def label(self, host: str) -> str:
        return f"run one job at {host}"

    def key_of(self, profile: Profile) -> str:
        return "job"

    def name_of_result(self, item: RowItem) -> str:
        return file_name(self._name)

    def owner_of_result(self, item: RowItem) -> str:
        """Return the job's key without its number, as the name under which the journal records the result's file.

        All jobs with the same request share that name, which lets each job's result replace the previous one.
        """
        return self._key_prefix

    def read(self, run: Run) -> None:
        if run.operation.chunks:
            raise ConfigError("this service takes rows in chunks, so give `trio-tasks import` a file of them")
        secret_headers = run.secret_names.in_headers
        headers = {name: text for name, text in run.operation.headers.items() if not is_among(name, secret_headers)}
        item, record = self.current_job(run, headers, run.digest_mask)
        self._key_prefix = str(item.key).rpartition("-")[0]
        run.table.add(item)
        if record is None or record.outcome == "not_sent":
            return
        if sent_at := [change.at for change in record.history if change.event == "sent" and change.at]:
            run.alerts.append(f"This goes on with the job that was submitted at {sent_at[-1].astimezone():%F %H:%M}.")
            run.advice_if_open.append("If this job is stuck, {forget} lets the next run start a new one.")

    def current_job(
        self, run: Run, headers: dict[str, str], mask: Mask, digits: int = 10
    ) -> tuple[RowItem, JournalRecord | None]:
        """Return the latest job with this request and its journal record if it is unfinished, or else a new job.

        The key has ``digits`` digits of a digest of the service, the operation, the ``headers``, and the body. ``mask``
        hides the body's secrets from the digest, so that a changed password does not make it a different job.
        """
        body = mask.data(run.mapper.of_values({}, "job").body)
        digest = sha256_of(json.dumps([[run.target_name, headers], body], sort_keys=True))
        prefix = f"job-{digest[:digits]}"
        latest = 0
        if journal := run.reader():
            # Jobs are numbered consecutively, so a binary search for the first unused number finds the latest job.
            latest = bisect.bisect(range(1, _MOST_JOBS), False, key=lambda n: not journal.find(f"{prefix}-{n}"))
            for record in journal.find(f"{prefix}-{latest}"):
                if record.outcome not in ("succeeded", "failed"):
                    return run.mapper.of_values({}, f"{prefix}-{latest}"), record
        return run.mapper.of_values({}, f"{prefix}-{latest + 1}"), None
