"""Measures the entropy codecs beside eType II and DualNet.

    python tests/benchmarks/reference_entropy.py [--precoders FILE.npz] [--channels FILE.npz]

Without files it draws its users; reference_data.py gives their layout. nr-csi's rows need that package.
"""

import argparse

import numpy as np
from codebooks import HAS_PEER, PANEL, mean_sent_bits, peer_pmis, peer_precoders, round_trip, timed
from reference_data import DENSE_URBAN, drawn_precoders, reference_channels, reference_precoders, reference_sounding

from csiloop.components import Panel, make_codec, make_upsampler
from csiloop.components.metrics import nmse_db, sgcs
from csiloop.components.precoders import orthonormal_layers

BUDGETS = (24, 31, 40, 59, 72, 109, 146, 181, 279)
UPSAMPLERS = ("sbl", "sristanet", "ul-wiener", "wiener-net")
DRAWN_USERS = 64
CDL = (("a", 30), ("a", 300), ("b", 100), ("c", 300), ("c", 1000), ("d", 30), ("e", 300))
# The channel, the panel, the subbands of 4 resource blocks, and the rank.
DRAWN = [
    *(({"model": f"cdl-{kind}", "delay_spread_ns": ns}, PANEL, 13, 1) for kind, ns in CDL),
    ({"model": "cdl-c"}, PANEL, 13, 2),
    ({"model": "cdl-c"}, Panel(4, 4, 2), 18, 1),
    ({"model": "cdl-c"}, Panel(1, 2, 2), 6, 1),
    (DENSE_URBAN, PANEL, 13, 2),
    (DENSE_URBAN, PANEL, 13, 4),
]


def bits_for_equal_sgcs(precoders):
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
    for combination in range(1, 7):
        codec = make_codec("etype2", PANEL, 13, combination=combination)
        mean_pmi_bits = mean_sent_bits(codec, precoders) - (codec.num_bits - codec.pmi_bits)
        rows = {"csiloop": (sgcs(round_trip(codec, precoders), precoders).mean(), mean_pmi_bits)}
        if HAS_PEER:
            codebook, pmis = peer_pmis("etype2", precoders, combination=combination)
            score = sgcs(peer_precoders("etype2", precoders, combination=combination), precoders).mean()
            rows["nr-csi"] = score, np.mean([codebook.total_overhead_bits(pmi) for pmi in pmis])
        for name, (score, pmi_bits) in rows.items():
            bits = np.interp(score, scores, BUDGETS, np.nan, np.nan)
            print(f"{combination:12}{name:>9}{pmi_bits:7.1f}{score:8.4f}{bits:6.0f}{bits / pmi_bits:7.0%}")


def sgcs_at_equal_bits():
    print("\nSGCS at equal mean bits: eType II's lowest and highest combination, each followed by entropy-ev")
    for channel, panel, subbands, rank in DRAWN:
        precoders = drawn_precoders(channel | {"users": DRAWN_USERS}, panel, subbands, rank)
        spread = "" if channel is DENSE_URBAN else f"{channel.get('delay_spread_ns', 300)} ns"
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
    # 444 and 884 bits are an eighth and a quarter of DualNet's longest report.
    codecs = [("entropy-ad", {"bits": bits}) for bits in (444, 884, 1000, 2000)]
    codecs += [("dualnet", {"latent_bits": bits}) for bits in (1, 2, 4)]
    print("\nNMSE in dB, from every 12th subcarrier at 20 dB and an uplink at 10 dB")
    upsamplers = {name: make_upsampler(name, channels.panel, grid) for name in UPSAMPLERS}
    for name, options in codecs:
        codec = make_codec(name, channels.panel, len(grid.downlink), **options)
        bits, encode_ms = timed(codec.encode, inputs["pilots"])
        pilots, decode_ms = timed(codec.decode, bits, inputs["uplink"])
        held = inputs | {"pilots": pilots, "noise_var": inputs["noise_var"] + codec.distortion(bits)}
        line = f"{name:11}{codec.num_bits:6} bits{encode_ms:6.1f} +{decode_ms:4.1f} ms"
        line += f"   at the pilots {nmse_db(pilots, grid.measure(truth)):6.1f}"
        for label, upsampler in upsamplers.items():
            line += f"   {label} {nmse_db(upsampler(**held), truth):6.1f}"
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--precoders")
    parser.add_argument("--channels")
    arguments = parser.parse_args()
    bits_for_equal_sgcs(reference_precoders(arguments.precoders))
    sgcs_at_equal_bits()
    reference_chains(arguments.channels)


if __name__ == "__main__":
    main()
