"""`diff` as a table: what the journal had, what the row says and what the service has, and what follows from that."""

import copy

import attrs
import pytest

from trio_tasks import Mask, Parts
from trio_tasks.directory.baseline import KnownUser, describe_notes, make_baseline
from trio_tasks.directory.diff import UpdateOptions, diff
from trio_tasks.directory.layout import PersonLayout
from trio_tasks.directory.mapping import PeopleMapper
from trio_tasks.directory.records import UserRecord
from trio_tasks.directory.rows import PersonRow
from trio_tasks.files.rows import Row

from ..sheets import load_profile

PROFILE = load_profile("scim", {})
JO = {"username": "jo", "given_name": "Jo", "family_name": "Marsh", "title": "Clerk", "employee_number": "7001"}
JO |= {"active": "yes", "password": "hunter22"}
OFF, TITLE, NUMBER = {"active": "no"}, {"title": "Chief"}, {"employee_number": "7950"}
NAMES, NO_NUMBER = {"given_name": "Joe", "family_name": "Moor"}, {"employee_number": ""}
#: In place of a record, for a service that was not asked; and of the journal's row, for someone who is new to it.
NOBODY = None


def decide(journal, row, record, options="", *, id="u1", in_doubt=(), may_be_ours=False):
    """Each of the three is how it differs from ``JO``. Return what is sent first, what is sent later, and the rest."""
    mapper = PeopleMapper(PROFILE)
    items = [mapper.map(Row(2, JO | (cells or {}))) for cells in (journal, row, record)]
    layout = PersonLayout(PROFILE, mapper, Mask())
    then, now = (PersonRow(layout, item) for item in items[:2])
    parts = Parts(digests=then.initial_parts.digests, in_doubt=dict.fromkeys(in_doubt, "x"), is_amended=True)
    known = None if journal is NOBODY else KnownUser(parts=parts, result={}, id="u1", is_same_request=False)
    baseline = make_baseline(now, known, may_be_ours=may_be_ours)
    data = None if record is NOBODY else items[2].body | {"id": id}
    before = copy.deepcopy([attrs.evolve(baseline, row=None), data])
    update_options = UpdateOptions(update=True, **dict.fromkeys(options.split(), True))
    found = diff(baseline, UserRecord(now, data, baseline.digests), update_options)
    assert [baseline, data] == before
    later = [] if found.problem else list(found.changes)
    return list(found.disabling), later, found.problem or "; ".join(describe_notes(found.digests))


@pytest.mark.parametrize(
    ("journal", "row", "record", "options", "first", "later", "words"),
    [
        # Only an edit that the service lacks is sent.
        ({}, {}, {}, "", [], [], ""),
        ({}, TITLE, {}, "", [], ["title"], ""),
        ({}, TITLE, TITLE, "", [], [], ""),
        ({}, {}, TITLE, "", [], [], ""),
        ({}, {}, TITLE, "recheck", [], ["title"], ""),
        ({}, {"title": "CLERK"}, {}, "", [], ["title"], ""),
        ({}, {"title": ""}, {}, "recheck", [], [], ""),
        ({}, {"password": "another"}, {}, "recheck", [], [], ""),
        ({}, TITLE, NOBODY, "", [], ["title"], ""),
        # Disabling goes first, and needs no edit.
        ({}, OFF | TITLE, {}, "", ["active"], ["title"], ""),
        (OFF, OFF | TITLE, {}, "", ["active"], ["title"], ""),
        ({}, OFF, OFF, "", [], [], ""),
        ({}, OFF, NOBODY, "", ["active"], [], ""),
        ({}, OFF | NUMBER, {}, "", ["active"], [], "add --adopt"),
        # Enabling needs an edit of that very cell.
        (OFF, {}, OFF, "", [], ["active"], ""),
        ({"active": ""}, {}, OFF, "", [], ["active"], ""),
        ({}, TITLE, OFF, "", [], ["title"], "stays so"),
        ({}, {}, OFF, "recheck adopt", [], [], "stays so"),
        (OFF, {"active": ""}, OFF, "", [], [], "stays so"),
        (NOBODY, {}, OFF, "adopt", [], [], "stays so"),
        # Another number may be another person.
        ({}, NUMBER, {}, "", [], [], "add --adopt"),
        ({}, NUMBER, NOBODY, "", [], [], "add --adopt"),
        ({}, NUMBER, NO_NUMBER, "", [], [], "add --adopt"),
        ({}, NUMBER, {}, "adopt", [], ["employee_number"], ""),
        ({}, NUMBER, NUMBER, "", [], [], ""),
        (NO_NUMBER, {}, NO_NUMBER, "", [], ["employee_number"], ""),
        (OFF, NUMBER, OFF, "adopt", [], [], "may be a leaver's"),
        (OFF, NUMBER, NOBODY, "adopt", [], [], "may be a leaver's"),
        ({}, NUMBER, OFF, "adopt", [], [], "may be a leaver's"),
        (OFF | NO_NUMBER, {}, OFF | NO_NUMBER, "adopt", [], [], "may be a leaver's"),
        (OFF, {}, OFF | NUMBER, "adopt", [], [], "may be a leaver's"),
        ({}, NO_NUMBER | {"given_name": "Jane"}, {}, "", [], [], "add --adopt"),
        ({}, NO_NUMBER | TITLE, {}, "", [], ["title"], ""),
        (OFF, NO_NUMBER, OFF, "adopt", [], [], "may be a leaver's"),
        ({}, OFF | NUMBER | {"given_name": "Jack"}, {}, "", [], [], "add --adopt"),
        ({}, NAMES, {}, "", [], ["given_name", "family_name"], ""),
        ({}, NAMES | NUMBER | OFF, {}, "adopt", [], [], "both names differ"),
        ({}, TITLE, NAMES | NUMBER, "adopt", [], [], "both names differ"),
        # Someone whom the journal does not know.
        (NOBODY, {}, {}, "", [], [], ""),
        (NOBODY, OFF, {}, "", [], ["active"], ""),
        (NOBODY, OFF | TITLE, {}, "adopt", ["active"], ["title"], ""),
        (NOBODY, OFF | NUMBER, {}, "adopt", [], [], "another person"),
    ],
)
def test_the_table(journal, row, record, options, first, later, words):
    found_first, found_later, said = decide(journal, row, record, options)
    assert (found_first, found_later, words in said, bool(said)) == (first, later, True, bool(words))


def test_an_account_with_another_id_is_not_even_disabled():
    first, later, problem = decide({}, OFF, {}, id="u2")
    assert (first, later, "whose id is u2" in problem) == ([], [], True)


def test_a_cell_in_doubt_is_compared_though_it_is_as_it_was():
    assert decide({}, {}, TITLE, in_doubt=["title"]) == ([], ["title"], "")


@pytest.mark.parametrize(("row", "first"), [(OFF, ["active"]), (OFF | TITLE, [])])
def test_whoever_an_interrupted_attempt_may_have_created_is_disabled_if_nothing_else_differs(row, first):
    assert decide(NOBODY, row, {}, may_be_ours=True)[0] == first
