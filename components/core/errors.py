"""The error that csiloop raises for anything a user can put right."""

import difflib
from collections.abc import Iterable


class CsiloopError(ValueError):
    """Bad input. The message is one line that names the cause; the command line prints it without a traceback."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> CsiloopError:
    """The error for a mistyped name, with the nearest known one or else all of them."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known) or 'none'}"
    return CsiloopError(f"unknown {kind} {name!r}; {hint}")
