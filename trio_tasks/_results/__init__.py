"""Reading the result of a job that has ended.

A job succeeds only if its replies show that we have all of its result, so every result is read in the same way.
`pages.Pages` yields the result one page at a time, starting from the job's last poll, and applies `checks.ResultChecks`
to each page. Its three consumers only assemble the pages: `value` into one JSON value, `records` into a stream of
records, and `files` into a file or a folder. They therefore always agree on whether a result is complete.

These words are used throughout the package:

page
    One reply that holds some of the result.
part
    One file of a multi-part result, which is a result that the service gives as a list of links. Each part may have
    several pages. A result with a single link is read as if it were one part.
hop
    A reply that holds none of the result, and only says where the result is.
record
    One row, line or array element of the result.
"""
