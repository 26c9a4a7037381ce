"""A codec and an upsampler written as plain NumPy functions, beside the built-in ones, as far as their BLER.

python own_numpy_functions.py [FOLDER]
"""

import sys

import numpy as np

from csiloop.components import PilotGrid, numpy_codec, numpy_upsampler
from csiloop.sim import load_scenario, run


def signs(report: np.ndarray) -> np.ndarray:
    """Two bits for each entry: the signs of its real and imaginary parts."""
    return np.stack([report.real > 0, report.imag > 0], axis=-1).reshape(len(report), -1)


def from_signs(bits: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    return (2.0 * bits.reshape(-1, *shape, 2) - 1) @ np.array([1, 1j]) / np.sqrt(2)


def gaussian_window(pilots: np.ndarray, grid: PilotGrid, width: float = 0.5) -> np.ndarray:
    """Averages the pilots near each subcarrier, over `width` pilot spacings."""
    distance = np.subtract.outer(grid.downlink, range(grid.subcarriers)) / (width * grid.pilot_step)
    weights = np.exp(-(distance**2) / 2)
    return pilots @ (weights / weights.sum(axis=0))


Signs, GaussianWindow = numpy_codec(signs, from_signs, name="Signs"), numpy_upsampler(gaussian_window)

STUDY = {
    "title": "Two NumPy functions against PCA",
    "channel": {"model": "cdl-c", "users": 32, "slots": 9},
    "carrier": {"resource_blocks": 8},
    "gnb": {"rows": 1, "columns": 4},
    "metrics": ["nmse_db", "bler"],
    "sweep": {"link.snr_db": [0, 4, 8, 12]},
    "chain": [{"name": "PCA", "codec": "pca-ad", "upsampler": "linear"}],
}

if __name__ == "__main__":
    scenario = load_scenario(STUDY).with_chain("Signs", codec=Signs, upsampler=GaussianWindow)
    print(run(scenario, out=sys.argv[1] if sys.argv[1:] else "results/own-numpy-functions").query("group == 'all'"))
