"""Circular shifts in the angle domain (Lin et al., section VI-E)."""

from dataclasses import replace

import numpy as np

from csiloop.components import Example, Panel, PilotGrid
from csiloop.components.core.arrays import phasor


def beam_shift(panel: Panel, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The phase of each port that rolls the beams by `rows` and `columns`: [user] -> [user, 1, port, 1]."""
    port = np.arange(panel.ports)
    turns = np.outer(rows, port % panel.rows / panel.rows) + np.outer(columns, port // panel.rows / panel.columns)
    return phasor((2 * np.pi * (turns % 1)).astype(np.float32))[:, None, :, None]


def shifted(example: Example, phases: np.ndarray, precoders: bool = False, grid: PilotGrid | None = None) -> Example:
    """The example as it would be if each port's channel were multiplied by `phases`, on both links.

    `grid` is that of an upsampler's pilots.
    """
    uplink = None if example.uplink is None else example.uplink * phases
    # Eigenvectors of HᴴH turn the other way.
    phases = phases.conj() if precoders else phases
    source, target = example.source * phases, example.target * phases
    if grid is not None and grid.paired:
        # What leaks between two CDM ports turns with the port that it comes from.
        source += grid.measure(target) - grid.measure(example.target) * phases
    return replace(example, source=source, target=target, uplink=uplink)
