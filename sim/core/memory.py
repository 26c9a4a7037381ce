"""Refusing what cannot fit in memory, before any of it is made."""

import psutil

from csiloop.components import CsiloopError


def require_memory(what: str, size_bytes: float, fewer: str) -> None:
    """`fewer` names what the user can cut down."""
    memory = psutil.virtual_memory().total
    if size_bytes > memory:
        raise CsiloopError(
            f"{what} needs about {size_bytes / 1e9:,.0f} GB of memory, and this machine has {memory / 1e9:.0f} GB; "
            f"use fewer {fewer}"
        )
