"""Channels, signals, the link and studies: everything that touches Sionna, disks or people.

Each public name loads its module when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .channels.generating import generate as generate
    from .channels.generating import save_channels as save_channels
    from .channels.importing import import_channels as import_channels
    from .channels.importing import import_file as import_file
    from .channels.store import open_channel_file as open_channel_file
    from .channels.writing import seal_channel_file as seal_channel_file
    from .report.page import plot as plot
    from .runner.results import read_results as read_results
    from .scenario.loading import Scenario as Scenario
    from .scenario.loading import load_scenario as load_scenario
    from .study import run as run
    from .study import run_study as run_study
    from .training.api import train as train

_MODULES = {
    "Scenario": ".scenario.loading",
    "generate": ".channels.generating",
    "import_channels": ".channels.importing",
    "import_file": ".channels.importing",
    "load_scenario": ".scenario.loading",
    "open_channel_file": ".channels.store",
    "plot": ".report.page",
    "read_results": ".runner.results",
    "run": ".study",
    "run_study": ".study",
    "save_channels": ".channels.generating",
    "seal_channel_file": ".channels.writing",
    "train": ".training.api",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
