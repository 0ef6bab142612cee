"""Reading a profile as releases up to 0.3.0 did. This runs only for a journal that one of them has written to."""

from __future__ import annotations

import attrs

from ... import ConfigError
from ..._secrets.legacy import looked_secret
from .load import ProfileT


def with_guesses_as_secrets(profile: ProfileT, found: set[str]) -> ProfileT:
    """Return the profile with every column declared secret whose name looked secret to releases up to 0.3.0.

    ``found`` holds the names of the file's columns, which may include some that the profile does not declare.
    """
    names = {*profile.columns, *found} - {profile.key}
    guessed = [name for name in names if profile.secrecy.name_matches(name, looked_secret)]
    columns = {
        name: attrs.evolve(column, secret=None) if name in guessed else column
        for name, column in profile.columns.items()
    }
    guessing = attrs.evolve(profile, columns=columns, secrets=(*profile.secrets, *guessed))
    try:
        guessing.check()
    except ConfigError:
        # A column whose name looked secret is used where no secret is allowed, such as in a URL path. So the earlier
        # release cannot have treated it as secret, and we keep the profile as it is.
        return profile
    return guessing
