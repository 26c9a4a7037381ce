"""Prints the SGCS of every precoder codec on the reference users, beside nr-csi's if that is installed.

    python tests/benchmarks/reference_precoders.py [FILE.npz]

Without a file it draws its users; reference_data.py gives the layout.
"""

import sys

from codebooks import HAS_PEER, PANEL, peer_precoders
from reference_data import reference_precoders

from csiloop.components import make_codec
from csiloop.components.metrics import sgcs

STANDARD = [
    *(("type1", {"mode": mode}) for mode in (1, 2)),
    ("type2", {"beams": 2, "psk": 4}),
    ("type2", {"beams": 4, "psk": 8}),
    ("type2", {"beams": 4, "psk": 8, "subband_amplitude": True}),
    *(("etype2", {"combination": combination}) for combination in range(1, 9)),
]
OTHERS = [
    *(("pca-ev", {"components": components}) for components in (1, 2, 3)),
    *(("evcsinet", {"bits": bits}) for bits in (64, 114, 172, 284)),
    # 65 % of the PMI bits of combinations 1 to 6, then all of them.
    *(("entropy-ev", {"bits": bits}) for bits in (40, 59, 72, 109, 146, 181, 62, 91, 111, 168, 225, 279)),
]


def main(path):
    precoders = reference_precoders(path)
    _, rank, _, subbands = precoders.shape
    print(f"{'codec':48}{'longest':>8}{'sent':>7}{'SGCS':>8}{'nr-csi' if HAS_PEER else '':>8}")
    for name, options in STANDARD + OTHERS:
        codec = make_codec(name, PANEL, subbands, rank=rank, **options)
        label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
        bits = codec.encode(precoders)
        score = sgcs(codec.decode(bits), precoders).mean()
        line = f"{label:48}{codec.num_bits:8}{codec.sent_bits(bits).mean():7.1f}{score:8.4f}"
        if HAS_PEER and (name, options) in STANDARD:
            line += f"{sgcs(peer_precoders(name, precoders, **options), precoders).mean():8.4f}"
        print(line)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
