"""The anti-aliasing paper's claims, without noise, on the users of the `upsamplers` study or on a file's.

python tests/benchmarks/paper_claims.py [CHANNELS.npz]
"""

import sys

import numpy as np
from reference_data import PANEL, reference_channels, reference_sounding

from csiloop.components import make_upsampler
from csiloop.components.metrics import nmse_db
from csiloop.sim.channels.base import CLASS_NAMES
from csiloop.sim.core.runtime import load_keras

THRESHOLDS = (0.5, 0.7, 1, 1.2, 1.5, 2, 3)
BASELINES = {
    "ul-masking": ("linear", "sbl"),
    "srcsinet": ("ul-masking", "istanet", "sbl"),
    "sristanet": ("istanet", "sbl"),
}


def main(path=None):
    load_keras()
    channels = reference_channels(path)
    grid, truth, inputs = reference_sounding(channels, snr_db=np.inf, uplink_snr_db=np.inf)
    groups = [slice(None), *(channels.classes == index for index in range(len(CLASS_NAMES)))]

    def scores(name, **options):
        estimate = make_upsampler(name, PANEL, grid, **options).estimate(**inputs)
        return np.array([nmse_db(estimate[users], truth[users]) for users in groups])

    masking = {threshold: scores("ul-masking", threshold=threshold) for threshold in THRESHOLDS}
    best = min(masking, key=lambda threshold: masking[threshold][0])
    rows = {f"ul-masking, R = {best}": masking[best]}
    rows |= {name: scores(name) for name in ("linear", "lmmse", "sbl", "srcnn", "istanet", "srcsinet", "sristanet")}
    known = rows | {"ul-masking": masking[best]}
    for name, baselines in BASELINES.items():
        rows |= {f"{name}'s gain over {baseline}": known[baseline] - known[name] for baseline in baselines}
    print(f"{'NMSE, dB':32}" + "".join(f"{group:>8}" for group in ("all", *CLASS_NAMES)))
    for name, values in rows.items():
        print(f"{name:32}" + "".join(f"{value:8.1f}" for value in values))


if __name__ == "__main__":
    main(*sys.argv[1:])
