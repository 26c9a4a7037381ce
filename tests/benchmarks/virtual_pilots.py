"""What virtual pilots gain ISTA-Net and its least-squares start, in NMSE on the users of the `end-to-end` study.

python tests/benchmarks/virtual_pilots.py [CHECKPOINT ...]
"""

import sys

import numpy as np
from reference_data import PANEL, reference_sounding

from csiloop.components import make_upsampler
from csiloop.components.factory import method_class
from csiloop.components.metrics import nmse_db
from csiloop.sim import generate, load_scenario
from csiloop.sim.core.runtime import load_keras

VIRTUAL_PILOTS = (0, 64, 128)
STARTS = [(0, 1.25), (0, 2), (6, 1.25), (6, 2)]


def start_alone(grid, reweightings, oversampling):
    """An ISTA-Net whose only phase takes no step and shrinks nothing."""
    options = {"window_us": 18, "oversampling": oversampling, "reweightings": reweightings}
    layer = method_class("upsampler", "istanet")(PANEL, grid, phases=1, width=4, **options)
    layer.network.phases[0].step.assign(0)
    layer.network.phases[0].log_threshold.assign(-30)
    layer.mark_trained()
    return layer


def main(*checkpoints):
    load_keras()
    channels, rows = generate(load_scenario("end-to-end")), {}
    for virtual in VIRTUAL_PILOTS:
        grid, truth, inputs = reference_sounding(channels, snr_db=np.inf, virtual_pilots=virtual)
        layers = {"start, {} reweightings, oversampling {}".format(*key): start_alone(grid, *key) for key in STARTS}
        layers |= {name: make_upsampler("istanet", PANEL, grid, name) for name in checkpoints or ["istanet"]}
        for name, layer in layers.items():
            rows.setdefault(name, []).append(nmse_db(layer.estimate(**inputs), truth))
    print("".join(f"{f'P = {virtual}':>9}" for virtual in VIRTUAL_PILOTS))
    for name, scores in rows.items():
        print("".join(f"{score:9.1f}" for score in scores), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
