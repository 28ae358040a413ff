"""The errors that users see as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A case, file or option that the user has to correct."""


class UnsupportedError(Exception):
    """This torch or machine lacks the feature that the message names."""


class MissingFeatureError(UnsupportedError):
    """This release of torch or this device lacks a feature.

    Unlike other kinds of `UnsupportedError`, this is recorded in the snapshot.
    """


class HarnessError(Exception):
    """The harness itself has failed, as when torch no longer has or calls what it hooks."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a misspelt name, which suggests the nearest valid one."""
    choices = sorted(set(known))
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {what} {name!r}; {hint}")
