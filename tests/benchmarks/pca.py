"""Times the PCA codecs beside a loop over numpy.linalg.svd.

    python tests/benchmarks/pca.py

Times are wall time per report, to encode and decode. Ours include quantising to 4 bits and packing the bitstream; the
loop only truncates and multiplies out.
"""

import time

import numpy as np

from csiloop.components import make_codec
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

# Rows and columns of the cross-polarised panel, resource blocks, UE antennas and users.
SYSTEMS = [(2, 8, 52, 1, 1024), (4, 16, 272, 4, 32)]


def svd_loop(matrices, components):
    out = np.empty_like(matrices)
    for index, matrix in enumerate(matrices):
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        out[index] = (left[:, :components] * values[:components]) @ right[:components]
    return out


def round_trip(codec, reports):
    return codec.decode(codec.encode(reports))


def timed(function, *args):
    """The result, and the least time of three."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = function(*args)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def main():
    print("codec   report        components  ours (µs)  SVD (µs)  speed-up  our SGCS  SVD's SGCS")
    for rows, columns, blocks, rx, users in SYSTEMS:
        system = Deployment(
            channel={"users": users},
            carrier={"resource_blocks": blocks},
            gnb={"rows": rows, "columns": columns},
            ue={"antennas": rx},
        )
        panel = system.gnb.panel
        pilots = open_channels(system)[:users].response(subcarriers=slice(0, None, 12))[:, 0]
        precoders = subband_precoders(pilots, np.arange(blocks) // 4)
        for name, reports, options in (("pca-ad", pilots, {"rx_antennas": rx}), ("pca-ev", precoders, {})):
            matrices = reports.reshape(users, -1, reports.shape[-1])
            for components in (1, 2, 3):
                codec = make_codec(name, panel, reports.shape[-1], components=components, **options)
                ours, our_s = timed(round_trip, codec, reports)
                theirs, their_s = timed(svd_loop, matrices, components)
                print(
                    f"{name:8}{'x'.join(map(str, reports.shape[1:])):14}{components:10}{1e6 * our_s / users:11.1f}"
                    f"{1e6 * their_s / users:10.1f}{their_s / our_s:10.1f}{sgcs(ours, reports).mean():10.4f}"
                    f"{sgcs(theirs.reshape(reports.shape), reports).mean():12.4f}"
                )


if __name__ == "__main__":
    main()
