"""csiloop's layers on your own arrays, with no Sionna and no scenario, on any Keras back end.

KERAS_BACKEND=jax python components_alone.py
"""

import numpy as np

from csiloop.components import Panel, PilotGrid, make_codec, make_upsampler
from csiloop.components.metrics import nmse_db, sgcs
from csiloop.components.precoders import subband_precoders

panel = Panel(rows=2, columns=8, polarizations=2)
grid = PilotGrid(subcarriers=624, spacing_hz=15e3, downlink=range(0, 624, 24), uplink=range(0, 624, 2))

# Four paths for each of 8 users. The links share their beams and delays, and not their phases.
rng = np.random.default_rng(0)
beams = panel.beam_matrix().conj()[rng.integers(panel.ports, size=(8, 4))]
tones = np.exp(-2j * np.pi * grid.spacing_hz * rng.uniform(0, 4e-6, (8, 4, 1)) * np.arange(grid.subcarriers))
gains = np.exp(2j * np.pi * rng.random((2, 8, 1, 4)))
downlink, uplink = np.einsum("luap,upn,upk->luank", gains, beams, tones)

for name in ("linear", "ul-wiener"):
    estimate = make_upsampler(name, panel, grid)(grid.measure(downlink), uplink[..., grid.uplink], noise_var=1e-4)
    print(f"{name}: NMSE {nmse_db(estimate, downlink):.1f} dB")

precoders = subband_precoders(downlink, subbands=np.arange(grid.subcarriers) // 48)
codec = make_codec("etype2", panel, frequencies=13, combination=4)
bits = codec.encode(precoders)
print(f"etype2: SGCS {sgcs(codec.decode(bits), precoders).mean():.2f} from {codec.num_bits} bits")
