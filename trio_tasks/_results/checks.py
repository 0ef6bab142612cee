"""The checks that a result is complete and is not a failure. Every page goes through them, whoever consumes it.

What a description declares is treated as fact: its ``error`` fails the job, and one of its expressions that finds
nothing is a problem. What a field's name merely suggests is only a *doubt*. A doubt leaves the job `Pending`, with an
error that names the description key which would settle the doubt.

The order of the checks matters, because the user sees the message of the first one that objects.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection
from typing import Any

import attrs

from .._model.errors import FailedLate, ProtocolError, recast
from .._model.expressions import NULL, misspelling_in, search
from .._model.masking import Mask
from .._model.plain_data import as_object, json_text
from .._model.reply import service_error
from .._replies import suspicions, words
from .._replies.suspicions import Hint
from .counting import RecordCount, count_records
from .location import Location
from .page import Page

#: Matches a plain path such as ``body.paging.next`` within an expression.
_PATH_IN_BODY = re.compile(r"body(?:\.\w+)+")


def raise_doubt(doubt: ProtocolError) -> None:
    """Raise a doubt (a sign that a result may be incomplete or may be a failure) as soon as it is found.

    This is `Recipient.on_doubt` for a caller that has no use for an incomplete result.
    """
    raise doubt


@attrs.frozen(kw_only=True)
class Recipient:
    """What the checks need to know about the code that will receive the result."""

    #: The names of the fields that the recipient reads itself, such as those of the result type (``returns``). The
    #: checks do not take such a field for a sign of failure or of missing records, even if it is named "error" or
    #: "total".
    fields: Collection[str]
    #: Whether the recipient chose the link to read, as the user's own ``retrieve`` function can. The checks then do not
    #: look for signs of a failure or of more pages, and leave those to the recipient.
    is_trusted: bool
    #: Whether the result is the direct reply to a request that started no job, such as a search. That request may have
    #: asked for just one page of a listing, so we do not complain if the reply states a total larger than its records.
    asked_for_a_page: bool
    #: Called with each doubt, which is a sign that the result may be incomplete or may be a failure. It may raise the
    #: doubt, or collect it and let the reading go on.
    on_doubt: Callable[[ProtocolError], None]
    #: The checks add the pages' warnings to this dict as keys, which keeps them in order and without duplicates.
    warnings: dict[str, None]
    #: Returns the mask that hides the job's secrets.
    mask: Callable[[], Mask]


class ResultChecks:
    """Checks the pages of one result, and reports any sign that the result is incomplete or that the job failed.

    A clear failure is raised. A mere suspicion is called a *doubt*, and is passed to `Recipient.on_doubt`.
    """

    def __init__(self, location: Location, recipient: Recipient) -> None:
        self._location = location
        self._fetching = location.fetching
        self._status_table = location.status_table
        self._recipient = recipient
        #: The number of records in the pages that have been counted so far.
        self._count = 0
        #: Whether any page has been counted. A file with no records, such as a PDF, never is.
        self._has_counted = False
        #: The largest total number of records that any reply has stated.
        self._total: Hint | None = None
        #: A hash of the records of each counted page so far, for noticing a page that is sent twice.
        self._fingerprints: set[int] = set()
        #: The hash of the first record of each counted page so far.
        self._first_records: set[int] = set()
        #: Whether some page has had the same records as an earlier page.
        self._has_repeated = False
        #: The value of ``result.cursor`` in the latest page that had a next page.
        self._cursor: object = None
        #: Whether any page has had its records where they were expected. If so, the expression for the records is
        #: right, and a page that lacks them is simply empty.
        self._has_found_records = False

    # Reporting

    def _doubt(self, message: str) -> None:
        self._recipient.on_doubt(ProtocolError(message))

    def _warn(self, text: str) -> None:
        """Give the recipient a warning, with any secrets masked."""
        mask = self._recipient.mask().with_secrets_of_reply(self._location.last_poll.body)
        self._recipient.warnings[mask.line(text)] = None

    def _quote(self, data: object) -> str:
        """Format JSON data as one line for an error message, with any secrets masked."""
        mask = self._recipient.mask().with_secrets_of_reply(data)
        return mask.line(json_text(data))

    def _advice(self, key: str, if_null: str) -> str:
        """Return the advice for an error about a suspect result: set ``key`` in the service's description.

        ``if_null`` ends the sentence "set the key to null if...", as "there are none" does. A user who has no
        description is told of other ways too.
        """
        if self._location.is_described:
            return f'state {key}, or {key} = "{NULL}" if {if_null}'
        return f"describe the service with {key}, give returns a class with that field, or write a retrieve function"

    def _report_nothing_found(self, key: str, expression: str | None, page: Page, advice: str) -> None:
        """Report that the expression for a description ``key`` finds nothing in a page, and quote the page."""
        content = page.body or dict(page.reply.headers)
        if isinstance(content, dict):
            # Error messages are cut short, so leave out the lists: the field names help more than the records do.
            content = {name: ["..."] if value and isinstance(value, list) else value for name, value in content.items()}
        self._doubt(f"{key} finds nothing at {expression}; correct it{advice}. The reply had {self._quote(content)}")

    def _check_spelling(self, key: str, expression: str | None, page: Page) -> None:
        """Report an expression that looks mistyped, because the page has a field with almost the same name.

        This is for expressions such as ``result.error``, which also find nothing when they are right and all is well.
        """
        if intended := misspelling_in(expression, page.scope):
            self._report_nothing_found(key, expression, page, f" if it means {intended}")

    # The job's last poll

    def check_last_poll(self, poll: Page) -> None:
        """Note any count of records that the job's last poll states, to compare with the number that we read.

        If the description does not say where the result is, although the poll or the ``[result]`` table suggests that
        there is one, report that instead. Otherwise the job would succeed with no result.
        """
        fetching = self._fetching
        status = self._status_table
        count = suspicions.count_in(poll.body)
        is_a_page_of_records = fetching.cursor and suspicions.records_in(poll.body, depth=1) is not None
        if status.result or status.result_url or fetching.records or fetching.link or is_a_page_of_records:
            if count and status.result != NULL and not fetching.total:
                self._note_total(poll, count)
        elif (
            suspicions.seems_to_have_a_result(poll.body)
            or (count and count.value)
            or fetching.cursor
            or fetching.format
        ):
            advice = self._advice("status.result", "it has none")
            self._doubt(
                f"nothing says where the job's result is; state status.result_url, or {advice}. "
                f"The status had {self._quote(poll.body)}"
            )

    def check_job_state(self, poll: Page, *, is_last: bool) -> None:
        """Raise `FailedLate` if a poll shows that the job has failed, according to the ``[status]`` table.

        Polling does not always catch such a failure first: this poll may be read only as a page of the result, or the
        user may have corrected the table since an earlier run stored the poll. Some services send the result's pages in
        their polls. The poll that ``is_last`` of those pages must also show that the job has succeeded.
        """
        status = self._status_table
        label = search(status.state, poll.scope)
        state = words.normalise(label)
        error = search(status.error, poll.scope)
        if self._location.ending.failure or state in status.partial:
            return
        if words.is_error(error) or state in status.failed:
            reason = error or search(status.message, poll.scope) or f"the job ended as {label}"
            raise recast(service_error(reason), FailedLate)
        if is_last and state not in status.succeeded:
            self._doubt(f"the pages of the result end while the job is in state '{label}'; check result.cursor")

    def check_list_of_parts(self, poll: Page) -> None:
        """Report a problem if the last poll's list of result files seems to continue on another page.

        We follow further pages of links only for ``result.link``, so ``status.result_url`` must find all the files.
        """
        hint = suspicions.hints_in(poll.reply.headers, poll.body, poll.body).next_page
        if (hint or poll.reply.next_link) and self._fetching.cursor != NULL:
            sign = hint.name if hint else "Link header"
            advice = self._advice("result.cursor", "it does not")
            self._doubt(
                f"the list of the result's parts goes on, as its {sign} says; "
                f"give the parts as result.link in place of status.result_url, and {advice}"
            )

    # Results with no rows

    def _is_declared_empty(self, page: Page) -> bool:
        """Return True if the description's ``result.empty_when`` is exactly true for this page."""
        return search(self._fetching.empty_when, page.scope) is True

    def check_may_be_missing(self, key: str, expression: str | None, page: Page) -> None:
        """Report that the ``expression`` for a description ``key`` found nothing, unless the job has no rows.

        A job has no rows if the description's ``result.empty_when`` is true for this page.
        """
        if self._is_declared_empty(page):
            return
        if self._fetching.empty_when:
            advice = ", or result.empty_when, which is not true here"
        else:
            advice = ", or say with result.empty_when how a job with no rows is known"
        self._report_nothing_found(key, expression, page, advice)

    def expects_no_records(self, page: Page) -> bool:
        """Return True if the description, or a count in the job's last poll, says that the result has no records."""
        total = self._declared_total(page) or suspicions.count_in(self._location.last_poll.body)
        return self._is_declared_empty(page) or (total is not None and total.value == 0)

    # Failures

    def check_declared_error(self, page: Page) -> None:
        """Raise `FailedLate` if ``result.error``, or by default ``status.error``, finds an error in a page."""
        error = search(self._fetching.error, page.scope)
        if default := self._default_error_expression(page):
            # status.error was written for a poll's reply, so it may raise on a page that has a different shape.
            with contextlib.suppress(ProtocolError):
                error = search(default, page.scope)
        if words.is_error(error):
            raise recast(service_error(error), FailedLate)

    def _default_error_expression(self, page: Page) -> str | None:
        """Return the ``status.error`` expression if it should be applied to this page, and otherwise None.

        It applies only if there is no ``result.error``. It does not apply to a page that may be one record in a file of
        JSON Lines, to a page in which errors are expected, or if the recipient reads the error's field itself.
        """
        expression = self._status_table.error
        is_json_reply = page.selector or suspicions.is_labelled_as_json(page.reply)
        if self._fetching.error or not expression or not is_json_reply or self._expects_errors(page):
            return None
        field_names = re.findall(r"body\.(\w+)", expression)
        return expression if set(field_names).isdisjoint(self._recipient.fields) else None

    def _expects_errors(self, page: Page) -> bool:
        """Return True for a first page of a job that failed or partly failed, since it may well list those errors."""
        ending = self._location.ending
        return page.is_first and (ending.is_partial or ending.failure is not None)

    def _check_suspected_failure(self, page: Page) -> None:
        """Report a possible failure if a page has a field such as ``"status": "failure"`` that nothing reads.

        A field is read if one of the description's expressions uses it, or if the code that receives the result does.
        """
        if self._recipient.is_trusted or self._fetching.error == NULL or self._expects_errors(page):
            return
        is_page_of_records = page.selector is not None or not page.is_first
        hint = suspicions.failure_in(page.body, is_page_of_records=is_page_of_records)
        if page.selector and not hint:
            hint = suspicions.failure_in(page.data, is_page_of_records=False)
        # The fields that the recipient reads are normally exempt, since a record may have its own "error". But if a
        # whole file of a multi-part result is only a message, like {"error": "expired"}, it is not a record.
        is_message_part = page.is_in_a_part and suspicions.is_a_message(page.body)
        exempt_fields = () if is_message_part else self._recipient.fields
        if hint and not (hint.name in exempt_fields or self._description_reads(hint, page)):
            advice = self._advice("result.error", "it is none")
            self._doubt(f"the result may be a failure; {advice}. It has {self._quote({hint.name: hint.value})}")
        self._check_spelling("result.error", self._fetching.error, page)

    def _description_reads(self, hint: Hint, page: Page) -> bool:
        """Return True if the description's cursor, error or warning expression reads the field that ``hint`` names.

        A hint is a field whose name suggests a failure or a next page. If an expression reads it, the description's
        author has decided what it means, and the caller need not report it. A field that is true, such as ``"has_more":
        true``, is too clear a sign to be explained away, so this returns False for it.
        """
        fetching = self._fetching
        expressions = f"{fetching.cursor} {fetching.error} {fetching.warning} {self._default_error_expression(page)}"
        return hint.value is not True and any(
            path.endswith(f".{hint.name}") and search(path, page.scope) is not None
            for path in _PATH_IN_BODY.findall(expressions)
        )

    # Each page

    def check_page(self, page: Page, unfollowed: str | None) -> None:
        """Pass on a page's warnings, and look in the page for signs of a failure or of more pages.

        ``unfollowed`` names a sign of a next page that the caller has seen and could not follow, if there is one.
        """
        location = self._location
        warning_expression = self._fetching.warning
        if location.has_polls_as_pages:
            self.check_job_state(page, is_last=page.is_last)
            warning_expression = warning_expression or self._status_table.warnings
        # A page with no file is the job's last poll. Unless the user wrote the description, the dialect (the code that
        # interprets the polls) has already looked for warnings and failures in that poll, so we do not look again.
        if page.file or location.is_described:
            for warning in words.as_warnings(search(warning_expression, page.scope)):
                self._warn(warning)
            self._check_suspected_failure(page)
        if page.size and not (page.format or self._fetching.format or page.is_only_page):
            raise ProtocolError("the result has pages of no known format, which cannot be joined; state result.format")
        if not self._recipient.is_trusted:
            self._check_paging(page, unfollowed)

    def _check_paging(self, page: Page, unfollowed: str | None) -> None:
        """Note any total of records that a page states. If this is the last page, report any sign of a further one."""
        body = page.body
        data = page.data
        if data is None or not page.selector:
            body = self._without_ignored_objects(body)
            data = body
        hints = suspicions.hints_in(page.reply.headers, body, data)
        if not self._recipient.asked_for_a_page:
            self._note_total(page, suspicions.count_in(body) if page.is_hop else hints.total)
        cursor = self._fetching.cursor
        if not page.is_last:
            self._cursor = search(cursor, page.scope)
        elif cursor != NULL:
            if self._cursor is None:  # The cursor has never led to a next page, so its expression may be mistyped.
                self._check_spelling("result.cursor", cursor, page)
            hint = Hint(unfollowed, True) if unfollowed else hints.next_page
            if hint and not (self._is_leftover_cursor(hint) or self._description_reads(hint, page)):
                self._report_unread_pages(hint, page)

    def _without_ignored_objects(self, body: Any) -> Any:
        """Return a page's JSON without the nested objects that the recipient's result type has no field for.

        Such an object may be a paged list of its own, such as a record's comments, and its cursor is not our concern.
        """
        fields = self._recipient.fields
        if as_object(body).keys().isdisjoint(fields):
            return body
        return {
            name: value
            for name, value in body.items()
            if name in fields or suspicions.is_metadata(name) or not isinstance(value, dict)
        }

    def _is_leftover_cursor(self, hint: Hint) -> bool:
        """Return True if a field of the last page that suggests a next page (``hint``) can be ignored.

        Services often echo the previous cursor on the last page, or give the integer offset that would come next. We
        accept either only if ``result.cursor`` has already led to a next page, which shows that its expression is
        right.
        """
        return self._cursor is not None and (hint.value == self._cursor or type(hint.value) is int)

    def _report_unread_pages(self, hint: Hint, page: Page) -> None:
        """Report that a result seems to have more pages than we have read.

        ``hint`` is the field or header that suggests so. If the code that receives the result gets that field too, it
        can fetch the other pages itself, so we only warn. Otherwise it would mistake what we have read for the whole
        result, so we report an error.
        """
        recipient = self._recipient
        advice = self._advice("result.cursor", "there are none")
        message = f"the result has more pages, as its {hint.name} says, and they were not read; {advice}"
        gets_every_field = recipient.asked_for_a_page and not recipient.fields
        if hint.name not in page.reply.headers and (hint.name in recipient.fields or gets_every_field):
            self._warn(message)
        else:
            self._doubt(message)

    # Counting records

    def _declared_total(self, page: Page) -> Hint | None:
        """Return the number of records that ``result.total`` finds in a page, or None if it finds no number."""
        total = suspicions.as_count(search(self._fetching.total, page.scope))
        return None if total is None else Hint("result.total", total)

    def _note_total(self, page: Page, suspected: Hint | None) -> None:
        """Remember the total number of records that a page states, if it is the largest so far.

        ``suspected`` is a total that was guessed from a field's name. It is used only if there is no ``result.total``.
        """
        hint = self._declared_total(page) if self._fetching.total else suspected
        if hint and hint.name not in self._recipient.fields and (not self._total or hint.value > self._total.value):
            self._total = hint

    async def count(self, page: Page) -> bool:
        """Count a page's records and check that they are new. Return False if the page is known to be empty."""
        if page.selector and (page.data is None or (self._fetching.records and not isinstance(page.data, list))):
            self._check_may_lack_records(page)
            return False
        self._has_found_records = True
        if page.is_in_a_part:
            self._check_part_is_not_a_wrapper(page.data)
        elif page.is_only_page and not self._total:
            # Counting a large file is slow, and there is no total and no other page to compare this one with.
            return True
        counted = await count_records(page)
        if counted is None:
            return page.size > 0
        self._count += counted.number
        self._has_counted = True
        if counted.number and not (self._fetching.may_repeat or self._recipient.is_trusted):
            self._check_not_repeated(counted)
        return counted.number > 0

    def _check_may_lack_records(self, page: Page) -> None:
        """Report a page in which the records' expression finds no list, unless the page seems to be just empty.

        Many services omit an empty list. That is not what has happened if the expression finds something other than a
        list, if the page has some other list, or if a later page or a file of a multi-part result is only a message.
        """
        other_list = suspicions.records_in(page.body, depth=1 if self._is_declared_empty(page) else 2)
        is_a_notice = suspicions.is_a_message(page.body) and (page.is_in_a_part or not page.is_first)
        if other_list or is_a_notice or page.data is not None:
            advice = ", so that it gives every page's list"
            self._report_nothing_found(self._location.selector_key, page.selector, page, advice)

    def _check_part_is_not_a_wrapper(self, data: object) -> None:
        """Report a file of a multi-part result that only wraps its records in an object, like ``{"rows": [...]}``.

        A file that is one object is read as one record. That must be wrong if the object contains a list of records,
        and has none of the fields that the recipient expects a record to have.
        """
        fields = self._recipient.fields
        lacks_record_fields = fields and isinstance(data, dict) and data.keys().isdisjoint(fields)
        if lacks_record_fields and suspicions.has_nested_records(data):
            self._doubt("a part of the result is an object around its records; say where they are, with result.records")

    def _check_not_repeated(self, counted: RecordCount) -> None:
        """Raise `ProtocolError` if a page has the same records as an earlier one, as when a cursor is sent wrongly.

        If the service has stated a total number of records, any repeat is an error, because the repeated records could
        make up for missing ones when we compare our count with that total. Otherwise we allow two cases in which the
        data itself may repeat: pages of one record, and pages that all begin with the same record.
        """
        if counted.fingerprint in self._fingerprints and (counted.number > 1 or self._total):
            self._has_repeated = True
        self._fingerprints.add(counted.fingerprint)
        self._first_records.add(counted.first_record)
        if self._has_repeated and (self._total or len(self._first_records) > 1):
            raise ProtocolError(
                "a page of the result has the same records as an earlier one; check how result.cursor is sent, "
                "or state result.may_repeat = true if the records do repeat"
            )

    # The whole result

    def check_is_complete(self, last: Page) -> None:
        """Run the final checks when there are no more pages. ``last`` is the final reply, which may be a poll."""
        fetching = self._fetching
        total = self._total or self._declared_total(last)
        is_empty_by_total = fetching.records and total and total.value == 0
        if last.selector and not (self._has_found_records or last.is_hop or is_empty_by_total):
            self.check_may_be_missing(self._location.selector_key, last.selector, last)
        if total:
            self._check_count_reaches(total)
        elif fetching.total not in (None, NULL):
            # A page that is not JSON has no fields to show the user, so the error quotes the last poll instead.
            self.check_may_be_missing("result.total", fetching.total, last if last.body else self._location.last_poll)

    def _check_count_reaches(self, total: Hint) -> None:
        """Report that the result may be incomplete if we have read fewer records than the service's ``total``."""
        is_declared = self._fetching.total
        if self._has_found_records and not self._has_counted and not is_declared:
            return  # The result has no records to count, as a PDF has none, so a suspected total does not apply.
        count = self._count
        if count < total.value:
            more_advice = "" if is_declared else f"; or {self._advice('result.total', 'that is no count of them')}"
            self._doubt(
                f"the result has {count:,} records, and its {total.name} says {total.value:,}; if the service did not "
                f"leave some out, check result.records, result.cursor and result.format{more_advice}"
            )
