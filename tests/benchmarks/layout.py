"""The figures of the manual's pages on the layout and on panels: `python tests/benchmarks/layout.py [USERS]`."""

import resource
import sys
import time

import numpy as np

from csiloop.sim import generate, run
from csiloop.sim.channels.layout import Layout
from csiloop.sim.channels.settings import GnbSettings, RaySettings, SiteSettings, UeSettings
from csiloop.sim.channels.synthesis import Arrays, port_gains
from csiloop.sim.runner.workers import one_blas_thread
from csiloop.sim.signals.link_budget import srs_snr_db
from csiloop.sim.signals.settings import System

# isort: split
import tensorflow as tf
from sionna.phy import config
from sionna.phy.channel import tr38901
from sionna.sys import gen_hexgrid_topology

PERCENTILES = (5, 25, 50, 75, 95)
# The means over 21 companies of TR 38.901's large-scale calibration at 6 GHz (3GPP R1-165974), as tabulated in
# github.com/mjs19971997/handoverlab: the coupling gain, the SINR and the SIR, in dB.
CALIBRATION = {
    "uma": [[-150.4, -133.9, -120.3, -106.1, -86.0], [-9.5, 0.4, 5.8, 14.0, 24.7], [-1.0, 2.9, 8.5, 16.5, 25.6]],
    "umi": [[-142.3, -125.8, -112.2, -96.2, -74.8], [-7.0, 0.5, 5.5, 13.1, 23.9], [-1.7, 2.1, 7.3, 14.9, 24.9]],
}
DENSE_URBAN = {
    "carrier": {"downlink_ghz": 2.0, "uplink_ghz": 1.81},
    "channel": {"site_distance_m": 200, "indoor_fraction": 0.8, "speed_kmh": 30, "indoor_speed_kmh": 3},
    "layout": {"enabled": True, "gnb_power_dbm": 41, "in_car_fraction": 1},
    "gnb": {"subarray_rows": 4, "spacing_wavelengths": (0.5, 0.8), "electrical_tilt_deg": 102},
    "ue": {"antennas": 4},
}


def percentiles_db(values):
    return np.percentile(10 * np.log10(values), PERCENTILES)


def calibration(model, users):
    """Table 7.8-1, which takes each antenna's gain towards the user: [coupling gain, SINR and SIR, percentile]."""
    arrays = Arrays(GnbSettings(subarray_rows=10, electrical_tilt_deg=102), UeSettings(), 6e9)
    sites = SiteSettings(enabled=True, high_loss_fraction=0.5)
    layout = Layout(RaySettings(model=model, indoor_fraction=0.8), sites, arrays, 6e9)
    links = layout.draw_links(users, np.random.default_rng(0))
    angles = (np.radians(angle.numpy())[None, ..., 0] for angle in (links.scenario.los_zod, links.scenario.los_aod))
    gains = links.path_gains[0] * port_gains(arrays, [6e9], links.sectors, *angles)[0]
    serving = gains.max(axis=(0, 2))
    others = gains.sum(axis=(0, 2)) - serving
    noise = 20e6 * 10 ** ((-174 + 9 - {"uma": 49, "umi": 44}[model]) / 10)
    return np.array([percentiles_db(x) for x in (serving, serving / (others + noise), serving / others)])


def sionnas_sinr(drops, rings, power_dbm):
    """Outdoor UMa users' SINRs from Sionna's own topology, wrap-around, path loss, rays and element pattern, [user].

    Two things are put right. Its sectors face between the neighbouring sites, and are turned by 30°. It draws a
    site's three sectors as independent links, so the first one's draw serves all three.
    """
    config.seed = 1
    element = tr38901.Antenna("single", "V", "38.901", 2.14e9)
    scenario = tr38901.UMaScenario(2.14e9, "low", element, element, "downlink")
    ue, gnb, ue_turn, gnb_turn, velocity, indoor, _, wrapped = gen_hexgrid_topology(
        drops, rings, 1, "uma", indoor_probability=0
    )
    scenario.set_topology(ue, gnb[:, ::3], ue_turn, gnb_turn[:, ::3], velocity, indoor, None, wrapped[:, ::3])
    draw_lsp, draw_rays = tr38901.LSPGenerator(scenario), tr38901.RaysGenerator(scenario)
    draw_lsp.topology_updated_callback()
    draw_rays.topology_updated_callback()
    lsp = draw_lsp()
    rays, k_factor = draw_rays(lsp), lsp.k_factor.numpy() * scenario.los.numpy()
    coefficients = tr38901.ChannelCoefficientsGenerator(2.14e9, element, element, False)

    def gain(orientation, zenith, azimuth):
        orientation = tf.reshape(orientation - [np.pi / 6, 0, 0], [1] * len(zenith.shape) + [3])
        return element.ant_pol1.field(*coefficients._gcs_to_lcs(orientation, zenith, azimuth))[0].numpy() ** 2

    gains = []
    for orientation in gnb_turn[0, :3]:
        scattered = (rays.powers.numpy() * gain(orientation, rays.zod, rays.aod).mean(axis=-1)).sum(axis=-1)
        direct = gain(orientation, scenario.los_zod * np.pi / 180, scenario.los_aod * np.pi / 180)
        gains.append((scattered + k_factor * direct) / (1 + k_factor))
    gains = np.array(gains) * lsp.sf.numpy() * 10 ** (-draw_lsp.sample_pathloss().numpy() / 10)
    serving = gains.max(axis=(0, 2))
    # Half of the power is in the other polarisation.
    noise = 2 * 624 * 15e3 * 10 ** ((-174 + 9 - power_dbm) / 10)
    return (serving / (gains.sum(axis=(0, 2)) - serving + noise)).ravel()


def our_sinr(users, rings, power_dbm):
    layout = {"enabled": True, "rings": rings, "gnb_power_dbm": power_dbm}
    system = System(channel={"users": users}, gnb={"rows": 1, "columns": 1}, layout=layout)
    return 10 ** (generate(system).budget.downlink_sinr_db / 10)


def dense_urban(**channel):
    return System(**DENSE_URBAN | {"channel": DENSE_URBAN["channel"] | channel})


def upsampled_nmse_db(spacing):
    """Four upsamplers on a panel whose columns are `spacing` wavelengths apart."""
    study = {
        "channel": {"users": 24, "line_of_sight": False},
        "gnb": {"spacing_wavelengths": [spacing, 0.5]},
        "csi_rs": {"density": 0.5},
        "metrics": ["nmse_db"],
        "chain": [{"upsampler": name} for name in ("lmmse", "sbl", "ul-wiener", "wiener-net")],
    }
    return run(study).query("group == 'all'").value


def show(label, values):
    print(f"{label:36}", *(f"{value:7.1f}" for value in values), flush=True)


if __name__ == "__main__":
    one_blas_thread()
    users = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
    start = time.process_time()
    generate(dense_urban(users=100, slots=130))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"100 dense urban users, 130 snapshots: {time.process_time() - start:.1f} CPU s, {peak_gb:.2f} GiB")
    show("percentile", PERCENTILES)
    system = dense_urban(users=users)
    channels = generate(system)
    show("dense urban, downlink SINR", np.percentile(channels.budget.downlink_sinr_db, PERCENTILES))
    show("dense urban, SRS SNR", np.percentile(srs_snr_db(channels, system), PERCENTILES))
    show("outdoor UMa SINR, csiloop", percentiles_db(our_sinr(users, 2, 46)))
    show("outdoor UMa SINR, Sionna", percentiles_db(sionnas_sinr(users // 57, 2, 46)))
    for model, theirs in CALIBRATION.items():
        for name, *rows in zip(("coupling gain", "SINR", "SIR"), calibration(model, 5 * users), theirs, strict=True):
            for source, row in zip(("csiloop", "3GPP"), rows, strict=True):
                show(f"calibration {model} {name}, {source}", row)
    for spacing in (0.5, 0.8, 2):
        show(f"NMSE at {spacing} wavelengths", upsampled_nmse_db(spacing))
