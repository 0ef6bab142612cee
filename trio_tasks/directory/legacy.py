"""The digests of cells as releases up to 0.3.0 made them. This runs only for a journal that one has written to."""

from __future__ import annotations

from .. import Mask, Parts
from .._secrets.legacy import looked_secret
from ..runner.item import RowItem
from ..runner.profile.legacy import with_guesses_as_secrets
from ..runner.run import Run
from .baseline import NOT_KNOWN
from .layout import PersonLayout
from .linking import parts_sent
from .rows import REQUEST, PersonRow


class EarlierDigests:
    """Those releases left out of a digest whatever looked secret."""

    def __init__(self, run: Run, layout: PersonLayout) -> None:
        self._run = run
        self._now = layout
        guessing = with_guesses_as_secrets(layout.profile, layout.in_file)
        self._then = PersonLayout(guessing, layout.mapper, Mask(run.operation.secrets | {looked_secret}, in_urls=False))

    def restated(self, item: RowItem, parts: Parts) -> dict[str, str]:
        """Take a cell as it is now for what the service has, if an earlier release kept no digest of all of it."""
        row_then = PersonRow(self._then, item)
        then = dict(row_then.first_parts.digests)
        now = PersonRow(self._now, item).first_parts.digests
        if parts.is_amended and REQUEST not in parts.digests:  # Release 0.2.0 kept none of a cell with a secret in it.
            names = (now.keys() & item.columns.keys()) - parts.digests.keys()
            then |= dict.fromkeys(filter(row_then.holds_a_secret, names), "")
        found = {name: new for name, new in now.items() if parts.digests.get(name, "") == then.get(name, "") != new}
        if self._now.mapper.reads_links and parts.is_amended:  # They also forgot a link once its cell had dropped it.
            forgotten = filter(self._now.link_column, parts_sent(self._run, item) - parts.digests.keys())
            found |= dict.fromkeys(forgotten, NOT_KNOWN)
        return found
