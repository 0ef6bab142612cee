"""The journal: a SQLite file with each item's state and history, from which an interrupted batch can resume.

docs/contributing/formats.rst describes the file's format. These words are used throughout this package:

* A *record* is one row of the ``items`` table, which is the stored form of one item's state.
* A *target* is the service and endpoint that items were sent to. One journal can hold records for several targets.
* An item's *key* identifies its record within a target. The column that holds the key is called ``identity``.
* An item's *content* is a digest of everything that was sent for it. A rerun compares contents to notice an edit.
* A *run* is one call, command or `open_journal` block that writes to the journal.

Start reading at `opening`. It gives each call a `section.Section`, which reads records through `history`, locks their
keys with `claims`, and writes them through `storage`. `reader` is the public, read-only view of a journal.
"""
