"""Upgrading the digests of cells that releases up to 0.3.0 stored. This runs only for a journal that they wrote to."""

from __future__ import annotations

from .. import Mask, Parts
from .._secrets.legacy import looked_secret
from ..runner.item import RowItem
from ..runner.profile.legacy import with_guesses_as_secrets
from ..runner.run import Run
from .baseline import NOT_KNOWN
from .layout import PersonLayout
from .linker import parts_sent
from .rows import REQUEST, PersonRow


class EarlierDigests:
    """Recognises unchanged cells in a journal that a release up to 0.3.0 wrote.

    The journal has a digest of each cell, and those releases left out of it any value that merely looked like a secret.
    Today's digest includes that value, so the cell would seem edited and be sent again. This class computes the digest
    in the old way too. If that matches the stored one, today's digest takes its place.
    """

    def __init__(self, run: Run, layout: PersonLayout) -> None:
        self._run = run
        self._layout = layout
        old_profile = with_guesses_as_secrets(layout.profile, layout.columns_in_file)
        old_mask = Mask(run.operation.secrets | {looked_secret}, in_urls=False)
        self._old_layout = PersonLayout(old_profile, layout.mapper, old_mask)

    def upgrade(self, item: RowItem, stored: Parts) -> dict[str, str]:
        """Return the digests that should replace some of a row's ``stored`` digests.

        If a stored digest is what the earlier release would compute for the cell as it is today, we assume that the
        cell is unchanged, although that release may have ignored some or all of the cell.
        """
        old_row = PersonRow(self._old_layout, item)
        old_digests = dict(old_row.initial_parts.digests)
        new_digests = PersonRow(self._layout, item).initial_parts.digests
        if stored.is_amended and REQUEST not in stored.digests:
            # Release 0.2.0 stored no digest at all for a cell that contained a secret.
            without_digest = (new_digests.keys() & item.columns.keys()) - stored.digests.keys()
            old_digests |= dict.fromkeys(filter(old_row.holds_a_secret, without_digest), "")
        upgraded = {}
        for part, new_digest in new_digests.items():
            old_digest = old_digests.get(part, "")
            if old_digest == stored.digests.get(part, "") and old_digest != new_digest:
                upgraded[part] = new_digest
        if self._layout.mapper.reads_links and stored.is_amended:
            # The earlier releases dropped a link, such as a group membership, from the digests once the row no longer
            # named it, though the service may still have it. We restore it from the journal's history of requests, so
            # that it can be reported or removed.
            forgotten = filter(self._layout.link_column, parts_sent(self._run, item) - stored.digests.keys())
            upgraded |= dict.fromkeys(forgotten, NOT_KNOWN)
        return upgraded
