"""Nobody is left with access that the sheet does not give: leavers, namesakes, movers, and replies that contradict."""

import copy
import csv
import math

import pytest

from trio_tasks import read_journal
from trio_tasks.runner.profile.load import BUILT_IN
from trio_tasks.testing import faults

from ..scim import ENTERPRISE, ScimDirectory

LINKED = "--update", "--links"


def sheet(*rows, header="username,title,active,groups,manager"):
    return "\n".join([header, *rows, ""])


def numbered(*rows):
    return sheet(*rows, header="username,Employee ID,active,groups")


@pytest.fixture
def service():
    return ScimDirectory(groups=["Sales", "Ops"])


class TestLeavers:
    @pytest.mark.parametrize(
        ("row", "words"),
        [
            ("ada,B,no,,nobody", "nobody has"),
            ("ada,#N/A,no,,", "#N/A"),
            ("ada,B,no,Nope,", "no records"),
            ("ada,refused,no,,", "not that"),
            ("ada,B,Resigned,,,extra", "more cells"),
        ],
    )
    @pytest.mark.parametrize("is_adopted", [False, True])
    def test_a_leaver_is_disabled_and_the_rest_of_the_row_fails(self, into_scim, service, row, words, is_adopted):
        into_scim(service, sheet("ada,A,yes,,"), *["--journal", "another"] * is_adopted)
        options = *LINKED, *["--adopt"] * is_adopted
        plan = into_scim(service, sheet(row), *options, "--dry-run")
        assert (plan.rows["ada"]["action"], service.writes) == ("disable", [])
        result = into_scim(service, sheet(row), *options)
        assert (result.exit_code, service.writes, words in result.rows["ada"]["error"]) == (
            1,
            [("active", False)],
            True,
        )
        assert (into_scim(service, sheet(row), *options).exit_code, service.writes) == (1, [])
        assert (into_scim(service, sheet("ada,B,no,,"), *LINKED).exit_code, service["ada"]["title"]) == (0, "B")

    @pytest.mark.parametrize("slipped", ["no", "2019-03-01", "Suspension Systems"])
    def test_a_cell_that_may_have_slipped_from_another_column_disables_nobody(self, into_scim, service, slipped):
        into_scim(service, sheet("ada,A,yes,,"))
        assert (into_scim(service, sheet(f"ada,Chief, {slipped},yes,,ada"), *LINKED).exit_code, service.writes) == (
            1,
            [],
        )

    def test_a_leaver_is_disabled_though_the_groups_cannot_be_read(self, into_scim, service):
        async def no_groups(request, serve):
            return await faults.reply(401)(request, serve) if "Groups" in request.url.path else serve()

        into_scim(service, sheet("ada,A,yes,,"))
        service.inject("lookup", no_groups, times=math.inf)
        assert into_scim(service, sheet("bo,A,yes,Sales,", "ada,A,no,Ops,"), *LINKED).exit_code == 3
        assert service.writes == [("active", False)]

    @pytest.mark.parametrize("before", ["", "2020-01-31"])
    def test_a_leaver_is_not_enabled_because_the_column_of_leaving_dates_has_gone(self, into_scim, service, before):
        for date in before, "2020-01-31":
            into_scim(
                service,
                f"username,active,Left\nada,yes,{date}\n",
                "--update",
                "--map",
                "Left=active",
                "--map",
                "active=active",
            )
        result = into_scim(service, "username,active\nada,yes\n", "--update", "-q")
        assert (service["ada"]["active"], "stays so" in result.stderr) == (False, True)

    def test_a_leaver_whose_login_was_changed_at_the_service_is_found_by_number(self, into_scim, service):
        into_scim(service, numbered("ada,7,yes,"))
        service["ada"]["userName"] = "king"
        assert (into_scim(service, numbered("ada,7,no,"), "--update").exit_code, service["king"]["active"]) == (
            0,
            False,
        )

    def test_a_list_is_updated_for_someone_whose_login_was_changed_at_the_service(self, into_scim, service):
        header = "username,Employee ID,email"
        into_scim(service, sheet("ada,7,byron@example.org", header=header))
        service["ada"]["userName"] = "king"
        assert into_scim(service, sheet("ada,7,king@example.org", header=header), "--update").exit_code == 0
        assert [email["value"] for email in service["king"]["emails"]] == ["king@example.org"]

    @pytest.mark.parametrize("new_date", ["", "2999-01-01"])
    def test_a_leaver_who_is_back_is_reported_until_the_account_is_enabled(self, into_scim, service, new_date):
        def run(date, *more):
            text = sheet(f"ada,{date}", header="username,Termination Date")
            return into_scim(service, text, "--update", "--map", "Termination Date=active", *more).rows["ada"]

        run("2001-01-01")
        for more in [], ["--recheck"]:
            assert "enable the account at the service" in run(new_date, *more)["error"]
            assert service["ada"]["active"] is False
        service["ada"]["active"] = True
        assert not run(new_date, "--recheck")["error"]
        assert not run(new_date)["error"]
        run("2001-01-01")
        assert service["ada"]["active"] is False

    def test_someone_whose_update_is_refused_joins_no_group(self, into_scim, service):
        into_scim(service, sheet("ada,A,yes,,"))
        assert (into_scim(service, sheet("ada,refused,yes,Sales,"), *LINKED).exit_code, service.writes) == (1, [])

    def test_under_a_limit_leavers_go_first_and_are_counted(self, into_scim, service):
        into_scim(service, sheet("a,A,yes,,", "b,A,yes,,", "c,A,yes,,"))
        text = sheet("new,A,yes,,", "a,B,yes,,", "b,B,no,,", "c,A,no,,")
        for writes in [("active", False), ("title", "B")], [("active", False)], [("create", "new")], [("title", "B")]:
            result = into_scim(service, text, "--update", "--limit", 1)
            assert (service.writes, result.exit_code) == (writes, 0 if writes == [("title", "B")] else 3)

    @pytest.mark.parametrize("is_known", [False, True])
    def test_neither_of_two_rows_with_one_key_changes_someone(self, into_scim, service, is_known):
        into_scim(service, sheet("ada,A,yes,,"), *["--journal", "another"] * (not is_known))
        for more in ["--dry-run"], []:
            result = into_scim(service, sheet("ada,Intern,no,,", "ada,Chief,yes,,"), "--update", "--adopt", *more)
            assert (result.exit_code, service.writes, "disable" in result.output) == (1, [], False)
            assert "row 3 has this username too" in result.output


class TestReplies:
    @pytest.mark.parametrize("options", [[], ["--update"]])
    def test_someone_who_is_created_active_against_the_row_is_disabled(self, into_scim, service, options):
        service.imposed_on_creation = {"active": True}
        result = into_scim(service, sheet("ada,A,no,,"), *options, "--limit", 1)
        assert (result.exit_code, service.writes) == (0, [("create", "ada"), ("active", False)])
        assert (into_scim(service, sheet("ada,A,no,,"), *options).exit_code, service.requests) == (0, {})

    def test_so_is_someone_whose_run_stopped_before_that(self, into_scim, service):
        async def no_patches(request, serve):
            return await faults.reply(401)(request, serve) if request.method == "PATCH" else serve()

        service.imposed_on_creation = {"active": True}
        service.inject("submit", no_patches, times=math.inf)
        assert into_scim(service, sheet("ada,A,no,,")).exit_code == 3
        service.heal()
        assert (into_scim(service, sheet("ada,A,no,,"), "--update").exit_code, service["ada"]["active"]) == (0, False)

    def test_a_profile_that_cannot_update_fails_such_a_row_in_every_run(self, into_scim, service, tmp_path):
        text = BUILT_IN["scim"].read_text()
        body = '[body]\nuserName = "{username}"\nactive = "{active}"\n'
        (tmp_path / "p.toml").write_text(
            text[: text.index("[request.lookup]")] + body + "[columns]\nusername = {}\nactive.type = 'boolean'"
        )
        service.imposed_on_creation = {"active": True}
        for _ in range(2):
            result = into_scim(service, "username,active\nada,no\nbo,yes\n", profile="p.toml")
            assert [line["outcome"] for line in result.rows.values()] == ["failed", "succeeded"]

    @pytest.mark.parametrize(("before", "after"), [("yes", "no"), ("no", "yes")])
    def test_a_switch_that_did_not_take_fails_and_is_sent_again(self, into_scim, service, tmp_path, before, after):
        into_scim(service, sheet(f"ada,A,{before},,"))
        service.imposed_in_a_patch = {"active": before == "yes"}
        result = into_scim(service, text := sheet(f"ada,A,{after},,"), "--update")
        assert (result.exit_code, "the account is still" in result.rows["ada"]["error"]) == (1, True)
        assert read_journal(next(tmp_path.glob("*.journal"))).counts() == {"failed": 1}
        service.imposed_in_a_patch = {}
        assert (into_scim(service, text, "--update").exit_code, service["ada"]["active"]) == (0, after == "yes")

    def test_so_does_any_edit_whose_reply_shows_a_leaver_enabled(self, into_scim, service):
        into_scim(service, sheet("ada,A,no,,"))
        service.imposed_in_a_patch = {"active": True}
        assert into_scim(service, sheet("ada,B,no,,"), "--update").exit_code == 1

    @pytest.mark.parametrize("is_edited", [False, True])
    def test_a_value_that_was_tidied_is_a_warning_until_it_is_settled(self, into_scim, service, is_edited):
        if is_edited:
            into_scim(service, sheet("ada,A,yes,,"))
        service.imposed_on_creation = service.imposed_in_a_patch = {"title": "Chief"}
        for is_rerun in False, True:
            result = into_scim(service, sheet("ada,Chief of All,yes,,"), "--update", "-q")
            assert (result.exit_code, "another value than was sent for title" in result.stderr) == (0, True)
            assert bool(service.requests) != is_rerun
        assert into_scim(service, sheet("ada,Chief,yes,,"), "--update", "-q").output == ""

    def test_an_account_that_stays_disabled_is_reported_until_a_recheck_finds_it_enabled(self, into_scim, service):
        service.add({"userName": "ada", "active": False})
        for more in [], [], ["--recheck"]:
            result = into_scim(service, sheet("ada,,yes,,"), "--update", "-q", *more)
            assert ("stays so" in result.stderr, service.writes) == (True, [])
        service["ada"]["active"] = True
        for more in ["--recheck"], []:
            assert into_scim(service, sheet("ada,,yes,,"), "--update", "-q", *more).output == ""

    def test_a_recheck_mends_what_was_changed_at_the_service(self, into_scim, service):
        into_scim(service, text := sheet("ada,A,no,Sales,"), *LINKED)
        service["ada"].update(title="B", active=True)
        service.groups["g0"]["members"].clear()
        assert (into_scim(service, text, *LINKED).exit_code, service.requests) == (0, {})
        assert into_scim(service, text, *LINKED, "--recheck").exit_code == 0
        assert service.writes == [("active", False), ("title", "A"), ("members", [{"value": "u1"}])]
        assert (into_scim(service, text, *LINKED).exit_code, service.requests) == (0, {})


class TestIdentity:
    @pytest.mark.parametrize("more", [[], ["--adopt"]])
    @pytest.mark.parametrize("has_left", ["in the sheet", "at the service"])
    def test_a_namesake_does_not_get_a_leavers_account(self, into_scim, service, more, has_left):
        into_scim(service, numbered(f"jo.marsh,7001,{'no' if has_left == 'in the sheet' else 'yes'},Sales"), *LINKED)
        service["jo.marsh"]["active"] = False
        result = into_scim(service, numbered("jo.marsh,7950,yes,Ops"), *LINKED, *more)
        assert (result.exit_code, service.writes, "'7001'" in result.rows["jo.marsh"]["error"]) == (1, [], True)

    @pytest.mark.parametrize("options", [[], ["--update"], ["--update", "--journal", "another"]])
    @pytest.mark.parametrize("can_search", [True, False])
    def test_a_changed_login_makes_no_second_account(self, into_scim, service, options, can_search):
        service.searchable = service.searchable if can_search else ("userName",)
        into_scim(service, numbered("uma.vance,42,yes,"))
        result = into_scim(service, numbered("uma.winter,42,yes,", "new,43,yes,"), *options)
        assert (result.exit_code, service.writes) == (1, [("create", "new")])
        assert "is uma.vance's already" in result.rows["uma.winter"]["error"]

    def test_a_number_is_not_changed_on_the_word_of_a_lookup_that_lags(self, into_scim, service):
        into_scim(service, numbered("jo,1,yes,"))
        stale = copy.deepcopy(service["jo"])
        into_scim(service, numbered("jo,1,no,"), "--update")
        service.inject("lookup", faults.reply(200, {"totalResults": 1, "Resources": [stale]}))
        assert (into_scim(service, numbered("jo,2,,"), "--update", "--adopt").exit_code, service.writes) == (1, [])

    def test_a_changed_login_that_stands_above_the_old_row_makes_no_second_account(self, into_scim, service):
        into_scim(service, numbered("uma.vance,42,yes,"))
        result = into_scim(service, numbered("uma.winter,42,yes,", "uma.vance,42,yes,"))
        assert (result.exit_code, service.writes) == (1, [])

    def test_a_placeholder_is_nobodys_number(self, into_scim, service):
        assert into_scim(service, numbered("a,0,,", "b,0,,", "c,TBD,,", "d,TBD,,"), "--update").exit_code == 0

    def test_a_number_that_cannot_be_checked_for_now_leaves_its_row_unsent(self, into_scim, service):
        async def no_numbers(request, serve):
            return await faults.reply(500)(request, serve) if "employeeNumber" in str(request.url) else serve()

        service.inject("lookup", no_numbers, times=math.inf)
        assert (into_scim(service, numbered("a,1,,"), "--update").exit_code, service.writes) == (3, [])

    def test_a_fresh_record_with_another_id_is_not_written_back(self, into_scim, service):
        async def then_replace_the_user(request, serve):
            response = serve()
            service.users["u1"] = service.users["u1"] | {"id": "u9", "emails": [{"value": "theirs@example.org"}]}
            return response

        into_scim(service, "username,email\nada,a@example.org\n")
        service.inject("lookup", then_replace_the_user)
        assert (into_scim(service, "username,email\nada,b@example.org\n", "--update").exit_code, service.writes) == (
            1,
            [],
        )


class TestMovers:
    @pytest.fixture
    def moved(self, into_scim, service):
        into_scim(service, sheet("ada,,,Sales,bo", "bo,,,,"), *LINKED)
        return sheet("ada,,,Ops,", "bo,,,,")

    def test_old_links_are_in_every_run_and_plan_until_they_are_removed(self, into_scim, service, moved):
        for more in [], [], ["--dry-run"]:
            result = into_scim(service, moved, *LINKED, "-q", *more)
            assert (result.exit_code, "no longer names them: groups: sales; manager" in result.output) == (0, True)
        plan = into_scim(service, moved, *LINKED, "--unlink", "--dry-run")
        assert ('groups: - "sales"\n      manager: - "bo"' in plan.output, service.writes) == (True, [])
        for is_rerun in False, True:
            assert into_scim(service, moved, *LINKED, "--unlink", "-q").output == ""
            assert (service.groups_of("ada"), service.manager_of("ada")) == (["Ops"], None)
            assert bool(service.requests) != is_rerun

    def test_the_old_group_is_left_before_the_new_one_is_joined_and_can_be_joined_again(
        self, into_scim, service, moved
    ):
        into_scim(service, moved, *LINKED, "--unlink")
        assert [name.partition(" ")[0] for name, _ in service.writes] == ["members[value", "manager", "members"]
        into_scim(service, sheet("ada,,,Sales,bo", "bo,,,,"), *LINKED, "--unlink")
        assert (service.groups_of("ada"), service.manager_of("ada")) == (["Sales"], "bo")

    def test_a_link_that_was_found_and_not_made_is_reported_and_never_removed(self, into_scim, service):
        service.groups["g0"]["members"].append({"value": service.add({"userName": "ada"})["id"]})
        into_scim(service, sheet("ada,,,Sales,"), *LINKED)
        result = into_scim(service, sheet("ada,,,,"), *LINKED, "--unlink", "-q")
        assert (service.writes, "groups: sales" in result.stderr) == ([], True)
        service.groups["g0"]["members"].clear()
        assert into_scim(service, sheet("ada,,,,"), *LINKED, "--recheck", "-q").output == ""

    def test_nor_is_one_that_was_refused_and_then_made_by_hand(self, into_scim, service):
        service.closed_groups.add("Sales")
        into_scim(service, sheet("ada,,,Sales,"), *LINKED)
        service.closed_groups.clear()
        service.groups["g0"]["members"].append({"value": "u1"})
        for cell in "Sales", "":
            assert (into_scim(service, sheet(f"ada,,,{cell},"), *LINKED, "--unlink").exit_code, service.writes) == (
                0,
                [],
            )

    @pytest.mark.parametrize(
        ("rows", "groups"),
        [(["ada,,,,nobody"], []), (["ada,,,Sails,bo"], ["Sales"]), (["ada,,,,", "ada,,,Sales,bo"], ["Sales"])],
    )
    def test_a_row_that_fails_leaves_a_group_only_if_that_is_beyond_doubt(
        self, into_scim, service, moved, rows, groups
    ):
        assert into_scim(service, sheet(*rows), *LINKED, "--unlink").exit_code == 1
        assert (service.groups_of("ada"), service.manager_of("ada")) == (groups, "bo")

    def test_a_reply_that_still_has_the_manager_fails_the_row(self, into_scim, service, moved):
        service.imposed_in_a_patch = {ENTERPRISE: {"manager": {"value": service["bo"]["id"]}}}
        assert "as they were" in into_scim(service, moved, *LINKED, "--unlink").rows["ada"]["error"]

    def test_a_manager_whom_someone_else_has_set_since_stays(self, into_scim, service, moved):
        service["ada"][ENTERPRISE]["manager"] = {"value": service.add({"userName": "cy"})["id"]}
        assert (into_scim(service, moved, *LINKED, "--unlink", "-q").output, service.manager_of("ada")) == ("", "cy")

    def test_a_group_that_is_renamed_in_both_places_is_not_left(self, into_scim, service, moved):
        service.groups["g0"]["displayName"] = "Revenue"
        for more in [], ["--unlink"]:
            into_scim(service, sheet("ada,,,Revenue,bo", "bo,,,,"), *LINKED, *more)
            assert (service.groups_of("ada"), service.writes) == (["Revenue"], [])

    @pytest.mark.parametrize("text", ["username,title\nada,B\n", sheet("ada,,,#N/A,bo")])
    def test_a_column_that_is_missing_or_unreadable_removes_nothing(self, into_scim, service, moved, text):
        into_scim(service, text, *LINKED, "--unlink")
        assert (service.groups_of("ada"), service.manager_of("ada")) == (["Sales"], "bo")

    def test_a_gateways_404_is_no_removal(self, into_scim, service, moved):
        service.inject("submit", faults.reply(404, {"message": "no route"}))
        into_scim(service, moved, *LINKED, "--unlink")
        assert (into_scim(service, moved, *LINKED, "--unlink").exit_code, service.groups_of("ada")) == (0, ["Ops"])

    def test_a_link_is_not_taken_for_gone_while_the_members_cannot_be_read(self, into_scim, service, moved):
        async def no_members(request, serve):
            has_members = "Groups" in request.url.path and "excludedAttributes" not in request.url.params
            return await faults.reply(400, {})(request, serve) if has_members else serve()

        service.inject("lookup", no_members, times=math.inf)
        assert "groups: sales" in into_scim(service, moved, *LINKED, "--recheck").rows["ada"]["error"]

    def test_a_removal_that_is_refused_fails_its_row_until_it_is_made(self, into_scim, service, moved):
        service.closed_groups.add("Sales")
        assert "not removed: groups 'sales'" in into_scim(service, moved, *LINKED, "--unlink").rows["ada"]["error"]
        assert "groups: sales" in into_scim(service, moved, *LINKED).rows["ada"]["error"]
        service.closed_groups.clear()
        assert (into_scim(service, moved, *LINKED, "--unlink").exit_code, service.groups_of("ada")) == (0, ["Ops"])

    @pytest.mark.parametrize("options", [["--unlink", "--update"], ["--recheck"]])
    def test_an_option_that_would_do_nothing_is_refused(self, into_scim, service, options):
        assert (into_scim(service, sheet("ada,,,,"), *options).exit_code, service.requests) == (2, {})


@pytest.mark.parametrize(
    ("cell", "groups"),
    [("Sales, EMEA", ["Sales, EMEA"]), ("CN=Ops,DC=corp", ["CN=Ops,DC=corp"]), ("EMEA, Sales", ["Sales", "EMEA"])],
)
def test_a_cell_with_commas_is_tried_whole_first(into_scim, cell, groups):
    service = ScimDirectory(groups=["Sales", "EMEA", "Sales, EMEA", "CN=Ops,DC=corp"])
    for is_rerun in False, True:
        assert into_scim(service, sheet(f'ada,,,"{cell}",'), *LINKED, "--unlink", "-q").output == ""
        assert (service.groups_of("ada"), bool(service.requests)) == (groups, not is_rerun)


def test_a_name_that_is_marked_as_one_is_never_cut_up(into_scim, service):
    assert (into_scim(service, sheet('ada,,,"Sales, Ops;",'), *LINKED).exit_code, service.writes) == (1, [])


def test_the_members_of_a_large_group_are_not_read_to_add_new_people(into_scim, service):
    service.groups["g0"]["members"] = [{"value": f"other-{n}"} for n in range(20_000)]
    assert into_scim(service, sheet(*(f"u{n},,,Sales," for n in range(5))), *LINKED).exit_code == 0
    assert (len(service.groups["g0"]["members"]), service.bytes_sent < 20_000) == (20_005, True)


def test_someone_who_exists_joins_a_group_that_is_too_large_to_read(into_scim, service, tmp_path):
    (tmp_path / "p.toml").write_text(BUILT_IN["scim"].read_text() + "\n[limits]\nmax_reply_bytes = 50_000\n")
    service.groups["g0"]["members"] = [{"value": f"other-{n}"} for n in range(5000)]
    service.add({"userName": "ada"})
    assert into_scim(service, sheet("ada,,,Sales,"), *LINKED, "--adopt", profile="p.toml").exit_code == 0
    assert (service.groups_of("ada"), service.bytes_sent < 250_000) == (["Sales"], True)


class TestListing:
    """Before it sends anything, a run makes one lookup to see that those work. A plan does not."""

    @pytest.fixture
    def service(self):
        return ScimDirectory(*({"userName": f"U{n}", "title": "A"} for n in range(3000)))

    def rows(self, count):
        return sheet(*(f"u{n},A,,," for n in range(count)))

    def test_a_plan_for_3000_people_who_are_there_takes_a_request_for_each_page(self, into_scim, service):
        result = into_scim(service, self.rows(3000), "--update", "--dry-run")
        assert ("3,000 unchanged" in result.output, service.requests) == (True, {"lookup": 30})

    @pytest.mark.parametrize(("count", "lookups"), [(5, 6), (20, 2)])
    def test_a_few_people_are_not_worth_the_whole_listing(self, into_scim, service, count, lookups):
        assert into_scim(service, self.rows(count), "--update").exit_code == 0
        assert service.requests == {"lookup": lookups}

    def test_someone_whom_a_shifting_listing_skips_is_looked_up_and_not_created(self, into_scim, service):
        async def then_delete_someone(request, serve):
            response = serve()
            if "count" in request.url.params:
                service.users.pop("u1", None)
            return response

        service.inject("lookup", then_delete_someone, times=2)
        assert into_scim(service, self.rows(200), "--update").exit_code == 0
        assert service.requests == {"lookup": 32}

    def test_a_service_that_refuses_to_list_is_asked_about_each(self, into_scim, service):
        async def no_listing(request, serve):
            return await faults.reply(400, {})(request, serve) if "count" in request.url.params else serve()

        service.inject("lookup", no_listing, times=math.inf)
        assert (into_scim(service, self.rows(40), "--update").exit_code, service.requests) == (0, {"lookup": 42})


def test_a_plan_counts_those_to_disable_apart_and_its_table_has_a_line_for_each_change(into_scim, service, tmp_path):
    for name in "ada", "bo", "cy":
        service.add({"userName": name, "title": "A", "active": True})
    text = sheet("ada,B,Inactive,,", "bo,B,Active,,", "cy,A,Active,,")
    result = into_scim(service, text, "--update", "--adopt", "--dry-run", "--report", "plan.csv")
    assert "Plan: 0 to create, 1 to disable, 0 to update, 1 to adopt, 1 unchanged." in result.output
    with (tmp_path / "plan.csv").open(encoding="utf-8-sig") as file:
        lines = [
            [line[name] for name in ("key", "action", "field", "old", "new", "error")] for line in csv.DictReader(file)
        ]
    assert lines == [
        ["ada", "disable", "active", "True", "False", ""],
        ["ada", "disable", "title", "A", "B", ""],
        ["bo", "adopt", "title", "A", "B", ""],
        ["cy", "unchanged", "", "", "", ""],
    ]


@pytest.mark.parametrize("null", ["NULL", "\\N"])
def test_a_databases_null_overwrites_nothing_and_the_run_says_so(into_scim, service, null):
    into_scim(service, sheet("ada,A,yes,,"))
    result = into_scim(service, sheet(f"ada,{null},yes,{null},{null}", "null,Null,,,"), *LINKED)
    assert (result.exit_code, service.writes, "NULL counts as an empty cell" in result.output) == (
        0,
        [("create", "null")],
        True,
    )


def test_an_edit_that_is_undone_is_sent_while_its_job_may_still_be_running(into_scim, service, tmp_path):
    (tmp_path / "p.toml").write_text(BUILT_IN["scim"].read_text().replace("[update]\n", '[update]\ndialect = "http"\n'))
    into_scim(service, sheet("ada,A,,,"), profile="p.toml")
    service.inject("submit", faults.drop(act=False), times=math.inf)
    assert into_scim(service, sheet("ada,B,,,"), "--update", profile="p.toml").exit_code == 3
    service.heal()
    into_scim(service, sheet("ada,A,,,"), "--update", profile="p.toml")
    assert service.writes == [("title", "A")]


def test_of_two_new_rows_with_one_number_a_first_import_creates_only_the_first(into_scim):
    service = ScimDirectory()
    result = into_scim(service, "username,employee_number\nada,E17\nalan,E18\nlovelace,E17\n")
    assert (result.exit_code, "'E17' is ada's already" in result.output) == (1, True)
    assert len(service.users) == 2
