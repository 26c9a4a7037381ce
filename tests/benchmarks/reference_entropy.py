"""Measures the entropy codecs beside eType II and DualNet.

    python tests/benchmarks/reference_entropy.py [--precoders FILE.npz] [--channels FILE.npz] [--drawn]

`--precoders` holds `v`, [user, 1, 32 ports, 13 subbands], for a 2x8 cross-polarised panel; `--channels` is read by
reference_data.py. `--drawn` needs no file: it draws CDL and UMa users at several ranks, panels and bandwidths.
"""

import argparse

import numpy as np
from codebooks import HAS_PEER, PANEL, mean_sent_bits, peer_pmis, peer_precoders, round_trip, timed
from reference_data import reference_channels, reference_sounding

from csiloop.components import Panel, make_codec, make_upsampler
from csiloop.components.metrics import nmse_db, sgcs
from csiloop.components.precoders import orthonormal_layers, subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

# nr-csi's SGCS and mean PMI bits on the reference precoders at eType II's combinations 1 to 6,
# for when it is not installed.
RECORDED_PEER_SGCS = (0.7275, 0.7804, 0.8090, 0.8603, 0.8732, 0.8977)
RECORDED_PEER_BITS = (61.9, 87.4, 110.4, 158.5, 195.5, 246.2)
BUDGETS = (24, 31, 40, 59, 72, 109, 146, 181, 279)
DRAWN_USERS = 64
UMA = {"model": "uma", "indoor_fraction": 0.8, "site_distance_m": 200}
CDL = (("a", 30), ("a", 300), ("b", 100), ("c", 300), ("c", 1000), ("d", 30), ("e", 300))
# The channel, the panel, the subbands of 4 resource blocks, and the rank.
DRAWN = [
    *(({"model": f"cdl-{kind}", "delay_spread_ns": ns}, PANEL, 13, 1) for kind, ns in CDL),
    ({"model": "cdl-c"}, PANEL, 13, 2),
    ({"model": "cdl-c"}, Panel(4, 4, 2), 18, 1),
    ({"model": "cdl-c"}, Panel(1, 2, 2), 6, 1),
    (UMA, PANEL, 13, 2),
    (UMA, PANEL, 13, 4),
]


def reference_precoders(path):
    with np.load(path) as file:
        precoders = file["v"]
    scores = []
    print(f"{'entropy-ev bits':>16}{'SGCS':>8}{'ms':>6}")
    for bits in BUDGETS:
        held, ms = timed(round_trip, make_codec("entropy-ev", PANEL, 13, bits=bits), precoders)
        scores.append(sgcs(held, precoders).mean())
        print(f"{bits:16}{scores[-1]:8.4f}{ms:6.1f}")
    for paths in (1, 32):
        held, ms = timed(round_trip, make_codec("entropy-ev", PANEL, 13, bits=109, paths=paths), precoders)
        print(f"{f'109, paths={paths}':>16}{sgcs(held, precoders).mean():8.4f}{ms:6.1f}")

    print("\nThe bits that entropy-ev needs for eType II's SGCS, interpolated, as a share of its mean PMI")
    print(f"{'combination':>12}{'search':>9}{'PMI':>7}{'SGCS':>8}{'bits':>6}{'share':>7}")
    for combination, peer in enumerate(zip(RECORDED_PEER_SGCS, RECORDED_PEER_BITS, strict=True), 1):
        codec = make_codec("etype2", PANEL, 13, combination=combination)
        mean_pmi_bits = mean_sent_bits(codec, precoders) - (codec.num_bits - codec.pmi_bits)
        rows = {"csiloop": (sgcs(round_trip(codec, precoders), precoders).mean(), mean_pmi_bits)}
        if HAS_PEER:
            codebook, pmis = peer_pmis("etype2", precoders, combination=combination)
            score = sgcs(peer_precoders("etype2", precoders, combination=combination), precoders).mean()
            peer = score, np.mean([codebook.total_overhead_bits(pmi) for pmi in pmis])
        rows["nr-csi" if HAS_PEER else "recorded"] = peer
        for name, (score, pmi_bits) in rows.items():
            bits = np.interp(score, scores, BUDGETS, np.nan, np.nan)
            print(f"{combination:12}{name:>9}{pmi_bits:7.1f}{score:8.4f}{bits:6.0f}{bits / pmi_bits:7.0%}")


def drawn_precoders():
    print("\nSGCS at equal mean bits: eType II's lowest and highest combination, each followed by entropy-ev")
    for channel, panel, subbands, rank in DRAWN:
        deployment = Deployment(
            channel=channel | {"users": DRAWN_USERS},
            carrier={"resource_blocks": 4 * subbands},
            gnb={"rows": panel.rows, "columns": panel.columns},
            ue={"antennas": 4},
        )
        response = open_channels(deployment)[:DRAWN_USERS].response("downlink", range(6, 48 * subbands, 12))[:, 0]
        precoders = subband_precoders(response, np.arange(4 * subbands) // 4, rank)
        spread = "" if channel is UMA else f"{deployment.channel.delay_spread_ns:.0f} ns"
        line = f"{channel['model']:6}{spread:>8}{panel!s:>7}{subbands:3} subbands, rank {rank}"
        for combination in (1, 2 if panel.ports == 4 else 6):
            standard = make_codec("etype2", panel, subbands, rank=rank, combination=combination)
            ours = make_codec("entropy-ev", panel, subbands, rank=rank, bits=int(mean_sent_bits(standard, precoders)))
            line += f"{ours.num_bits:6} bits"
            for codec in (standard, ours):
                line += f"{sgcs(orthonormal_layers(round_trip(codec, precoders)), precoders).mean():7.3f}"
        print(line)


def reference_chains(path):
    channels = reference_channels(path)
    grid, truth, inputs = reference_sounding(channels)
    # 444 and 884 bits are an eighth and a quarter of DualNet's.
    chains = [("entropy-ad", {"bits": bits}, ("ul-wiener", "wiener-net")) for bits in (444, 884, 1000, 2000)]
    chains += [("dualnet", {}, ("sristanet", "wiener-net"))]
    print("\nNMSE in dB, from every 12th subcarrier at 20 dB and an uplink at 10 dB")
    for name, options, upsamplers in chains:
        codec = make_codec(name, channels.panel, len(grid.downlink), **options)
        bits, encode_ms = timed(codec.encode, inputs["pilots"])
        pilots, decode_ms = timed(codec.decode, bits, inputs["uplink"])
        held = inputs | {"pilots": pilots, "noise_var": inputs["noise_var"] + codec.distortion(bits)}
        line = f"{name:11}{codec.num_bits:6} bits{encode_ms:6.1f} +{decode_ms:4.1f} ms"
        line += f"   at the pilots {nmse_db(pilots, grid.measure(truth)):6.1f}"
        for upsampler in upsamplers:
            line += f"   {upsampler} {nmse_db(make_upsampler(upsampler, channels.panel, grid)(**held), truth):6.1f}"
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--precoders")
    parser.add_argument("--channels")
    parser.add_argument("--drawn", action="store_true")
    arguments = parser.parse_args()
    if arguments.precoders:
        reference_precoders(arguments.precoders)
    if arguments.channels:
        reference_chains(arguments.channels)
    if arguments.drawn or not (arguments.precoders or arguments.channels):
        drawn_precoders()


if __name__ == "__main__":
    main()
