"""Importing people into a user directory, such as a SCIM server, and keeping their accounts up to date.

This package plugs into the runner through two classes. `profile.DirectoryProfile` adds ``[update]`` and ``[links]`` to
a profile. `rules.DirectoryRules` adds the steps that compare people with the service, update them and link them.

An update compares three views of one person:

- the *row* of the file (`rows.PersonRow`);
- the *baseline*, which is what the journal remembers of that row from earlier runs (`baseline.Baseline`);
- the *user record*, which is what the service has (`records.UserRecord`).

The journal stores no values. For each row it stores named *parts* (see `Parts`): mainly a digest of each cell, and of
each *link*, which is a reference to another object at the service, such as a group or a manager. An *identifier* is a
cell besides the key that tells one person from another, such as an employee number.

One rule settles every doubt: taking access away goes first and needs little evidence, while granting access needs
proof. Start reading at updater.py, which has the order of a run. docs/directories/updating.rst describes the behaviour.
"""
