"""NMSE of the upsamplers on the users of the `upsamplers` study, or on a file of reference channels.

python tests/benchmarks/reference_upsamplers.py [CHANNELS.npz] [UPSAMPLER ...]
"""

import sys

import numpy as np
from reference_data import PANEL, reference_channels, reference_sounding

from csiloop.components import make_upsampler
from csiloop.components.metrics import squared_error_ratio
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.core.seeding import complex_normal

MASKING_THRESHOLDS = (1, 1.2, 1.4, 1.6, 1.8, 2, 2.3, 2.6, 3, 3.5, 4)


def cases(path):
    """Each case's title, grid, truth and inputs."""
    channels = reference_channels(path)
    yield "D=12, no noise", *reference_sounding(channels, 12, np.inf, np.inf)
    grid, truth, inputs = reference_sounding(channels, 12, 20, 10)
    yield "D=12, 20/10 dB", grid, truth, inputs
    yield "D=12, 10/0 dB", *reference_sounding(channels, 12, 10, 0)
    yield "D=24, 20/10 dB", *reference_sounding(channels, 24, 20, 10)
    yield "D=48, 20/10 dB", *reference_sounding(channels, 48, 20, 10)
    yield "D=72, 20/10 dB", *reference_sounding(channels, 72, 20, 10)
    yield "D=96, 20/10 dB", *reference_sounding(channels, 96, 20, 10)
    yield "64 virtual, no noise", *reference_sounding(channels, 12, np.inf, np.inf, virtual_pilots=64)
    yield "64 virtual, 20/10 dB", *reference_sounding(channels, 12, 20, 10, virtual_pilots=64)
    yield "uplink ±260 ns off", *reference_sounding(reference_channels(path, timing_offset_ns=260))
    powers = {"pilots": 1, "uplink": 1, "noise_var": 2, "uplink_noise_var": 2}
    yield "scaled by 1e-6", grid, 1e-6 * truth, {name: x * 1e-6 ** powers[name] for name, x in inputs.items()}
    yield "another user's uplink", grid, truth, inputs | {"uplink": np.roll(inputs["uplink"], 1, axis=0)}
    noise = complex_normal(np.random.default_rng(2), inputs["uplink"].shape)
    yield "noise for an uplink", grid, truth, inputs | {"uplink": noise}


def main(*names):
    load_keras()
    path, names = (names[0], names[1:]) if names and names[0].endswith(".npz") else (None, names)
    classes = reference_channels(path).classes
    print(f"{'':24}{'':12}    all    low medium   high")
    for title, grid, truth, inputs in cases(path):
        for name in names or ("linear", "lmmse", "sbl", "ul-masking", "ul-wiener", "wiener-net"):
            # UL Masking gets its best threshold for each case, chosen with hindsight.
            settings = [{"threshold": r} for r in MASKING_THRESHOLDS] if name == "ul-masking" else [{}]
            estimates = (make_upsampler(name, PANEL, grid, **options).estimate(**inputs) for options in settings)
            errors = min((squared_error_ratio(estimate, truth) for estimate in estimates), key=np.mean)
            means = [errors.mean(), *(errors[classes == kind].mean() for kind in range(3))]
            print(f"{title:24}{name:12}" + "".join(f"{10 * np.log10(mean):7.1f}" for mean in means), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
