"""Admission for `Client.amend`. An amendment has no journal record of its own: it updates that of another item."""

from __future__ import annotations

from ..._journal.amending import AmendedItem
from ..._lifecycle.states import SucceededState
from ..._model.amendments import Amendment
from ..._model.errors import InvalidItem
from ..item import Item
from .admission import NEW, Admission, Admitted, invalid


class AmendmentAdmission(Admission):
    """Connects each amendment (a change to an item that the service already has) to that item's journal record."""

    # The item that the previous amendment changed. Consecutive amendments of one item share this object, which lets
    # them hold the lock on the item's journal key together, and so be sent concurrently.
    _current: AmendedItem | None = None

    async def identify(self, item: Item) -> Admitted | None:
        """Give an amendment (a change to an existing item) the journal key of the item that it changes.

        The amendment is not encoded until `recall` finds that it needs a request.
        """
        amendment = item.given
        if not isinstance(amendment, Amendment):
            raise TypeError(f"amend takes Amendments, not {type(amendment).__name__}")
        if self._current is None or self._current.key != amendment.key:
            _, times_seen = self._tally.count_occurrence(amendment.key, item.index)
            if times_seen > 1:
                return invalid(InvalidItem("the amendments of one item must come together"))
            self._current = AmendedItem(amendment.key)
        item.key = amendment.key
        item.amends = self._current
        return None

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Check in the journal that the service has the item that this amendment changes, and encode the amendment.

        An amendment is never resumed. It is safe to repeat, so it starts as unsent whatever happened in earlier runs.
        """
        amendment: Amendment = item.given
        assert self.history
        assert item.amends
        assert item.claim
        # If the amendment gave up waiting for the lock on the item's journal key, it will be reported as not sent.
        if not item.claim.is_held:
            return NEW
        item.amends.read(self.history, item.claim)
        if not (item.amends.is_at_the_service or amendment.adopts):
            return invalid(InvalidItem("the journal does not say that the service has this item"))
        item.identity = item.key
        if not amendment.sends:  # There is no request to make. The amendment only has to be recorded.
            return Admitted(SucceededState("", None, None), is_news=True)
        if amendment.problem:
            return invalid(InvalidItem(amendment.problem))
        try:
            self._encode(item)
        except InvalidItem as error:
            return invalid(error.with_traceback(None))
        return NEW
