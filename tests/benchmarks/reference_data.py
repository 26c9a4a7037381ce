"""The benchmarks' reference users: drawn ones, or those of a file.

Channels are for a 4x8 panel, and are those of the `upsamplers` study. A file of them holds `dl`, `ul`
[user, port, path] and `tau_dl`, `tau_ul` [user, path]. Precoders are for a 2x8 cross-polarised panel in dense urban.
A file of them holds `v` [user, layer, 32 ports, 13 subbands].
"""

import numpy as np

from csiloop.components import Panel, PilotGrid
from csiloop.components.precoders import subband_precoders
from csiloop.sim import generate, load_scenario
from csiloop.sim.channels.paths import PathChannels, Paths, rms_delay_spread
from csiloop.sim.channels.settings import CarrierSettings, Deployment
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.seeding import complex_normal

PANEL = Panel(4, 8)
CARRIER = CarrierSettings(resource_blocks=55)
DENSE_URBAN = {"model": "uma", "indoor_fraction": 0.8, "site_distance_m": 200}


def drawn_precoders(channel, panel, subbands, rank):
    """Noiseless eigenvectors of 4-RB subbands at four UE antennas, [user, layer, port, subband]."""
    deployment = Deployment(
        channel=channel,
        carrier={"resource_blocks": 4 * subbands},
        gnb={"rows": panel.rows, "columns": panel.columns},
        ue={"antennas": 4},
    )
    response = open_channels(deployment)[: channel["users"]].response("downlink", range(6, 48 * subbands, 12))[:, 0]
    return subband_precoders(response, np.arange(4 * subbands) // 4, rank)


def reference_precoders(path):
    if path is None:
        return drawn_precoders(DENSE_URBAN | {"users": 300}, Panel(2, 8, 2), subbands=13, rank=1)
    with np.load(path) as file:
        return file["v"]


def reference_channels(path, timing_offset_ns=0):
    if path is None:
        return generate(load_scenario("upsamplers", {"channel.timing_offset_ns": timing_offset_ns}))
    with np.load(path) as file:
        downlink, uplink = (
            Paths(file[link][:, None, None].astype(np.complex64), file[f"tau_{link}"].astype(float))
            for link in ("dl", "ul")
        )
    users = len(downlink.gains)
    offsets_s = 1e-9 * timing_offset_ns * np.random.default_rng(0).uniform(-1, 1, (users, 1))
    links = (paths.normalized(15e3, 660) for paths in (downlink, Paths(uplink.gains, uplink.delays_s + offsets_s)))
    spread_s = rms_delay_spread(downlink.delays_s, downlink.powers())
    return PathChannels(PANEL, CARRIER, np.zeros(1), np.arange(users), spread_s, *links)


def reference_sounding(channels, step=12, snr_db=20, uplink_snr_db=10, virtual_pilots=0):
    """The grid, the true downlink, and an upsampler's keyword arguments."""
    block = range(330 - virtual_pilots // 2, 330 + virtual_pilots // 2)
    grid = PilotGrid(660, 15e3, sorted({*range(0, 660, step), *block}), range(0, 660, 2))
    rng = np.random.default_rng(1)
    truth = channels.response("downlink")[:, 0]
    inputs = {"noise_var": 10 ** (-snr_db / 10), "uplink_noise_var": 10 ** (-uplink_snr_db / 10)}
    for name, clean, variance in (
        ("pilots", grid.measure(truth), inputs["noise_var"]),
        ("uplink", channels.response("uplink", grid.uplink)[:, 0], inputs["uplink_noise_var"]),
    ):
        inputs[name] = clean + variance**0.5 * complex_normal(rng, clean.shape)
    return grid, truth, inputs
