"""Refusing what cannot fit in memory, before any of it is made."""

import psutil

from csiloop.components import CsiloopError


def require_memory(what: str, size_bytes: float, fewer: str) -> None:
    """Refuses more than the machine has, or than `ulimit -v` allows. `fewer` names what the user can cut down."""
    memory = psutil.virtual_memory().total
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        memory = min(memory, cap)
    if size_bytes > memory:
        raise CsiloopError(
            f"{what} needs about {size_bytes / 1e9:,.0f} GB of memory, and {memory / 1e9:.0f} GB are there; "
            f"use fewer {fewer}"
        )
