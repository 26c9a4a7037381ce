"""Finds a function of the user's own."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from csiloop.components import CsiloopError
from csiloop.components.factory import add_import_folder


def user_function(kind: str, name: Any) -> Callable[..., Any]:
    """The "metric" or "precoder" that `name` is, or that it names as `module:function`."""
    if callable(name):
        return name
    add_import_folder(Path.cwd())
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CsiloopError(f"cannot import {name!r} as module:function: {error}") from error
    if not callable(function):
        raise CsiloopError(f"the {kind} {name} is not a function")
    return function
