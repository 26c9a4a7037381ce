"""Times precoder codecs beside nr-csi (github.com/z3rd3n/codebooks), if that is installed.

    python tests/benchmarks/codebooks.py

`longest` is `num_bits`, and `sent` the mean of `sent_bits`, which a study counts.
Times are CPU time per report, to encode and decode. Ours go through real bits, in a batch of 256; nr-csi takes one
report at a time, and is not asked to pack its PMI.
"""

import importlib.util
import time

import numpy as np

from csiloop.components import Panel, make_codec
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

PANEL, SUBBANDS, USERS = Panel(2, 8, 2), 13, 256
HAS_PEER = importlib.util.find_spec("nr_csi") is not None
# Our codec, its options, the rank, and nr-csi's codebook with its options.
ROWS = [
    *(("etype2", {"combination": c}, 1, "etype2", {"combination": c}) for c in (1, 4, 6, 8)),
    *(("etype2", {"combination": 4}, rank, "etype2", {"combination": 4}) for rank in (2, 4)),
    *(("type1", {}, rank, "type1", {}) for rank in (1, 2, 4)),
    ("type2", {}, 1, "type2", {}),
    *(("entropy-ev", {"bits": bits}, 1, "etype2", {"combination": c}) for bits, c in ((40, 1), (109, 4), (181, 6))),
]


def peer_precoders(name, precoders, **options):
    """What nr-csi's gNB holds for eigenvectors [batch, layer, port, subband]."""
    codebook, pmis = peer_pmis(name, precoders, **options)
    return np.array([codebook.precoder(pmi)[0].T for pmi in pmis])


def peer_pmis(name, precoders, combination=4, mode=1, beams=4, psk=8, subband_amplitude=False):
    """nr-csi's codebook, and the PMI that its UE chooses for each report."""
    from nr_csi import codebooks
    from nr_csi.config import AntennaConfig

    antennas, (_, rank, _, subbands) = AntennaConfig(PANEL.columns, PANEL.rows, 4, 4), precoders.shape
    if name == "type1":
        codebook = codebooks.Type1Codebook(antennas, subbands, mode)
    elif name == "type2":
        codebook = codebooks.R15Type2Codebook(antennas, subbands, beams, psk, subband_amplitude)
    else:
        codebook = codebooks.R16Type2Codebook(antennas, subbands, combination, ri_restriction=np.arange(4) < rank)
    # It takes a channel, [slot, subband, rx, port]: this one has our eigenvectors, in their order.
    channels = precoders.conj().transpose(0, 3, 1, 2)[:, None] * 0.8 ** np.arange(rank)[:, None]
    return codebook, [codebook.select(channel, rank) for channel in channels]


def timed(function, *args, **options):
    start = time.process_time()
    result = function(*args, **options)
    return result, 1e3 * (time.process_time() - start) / len(result)


def round_trip(codec, precoders):
    return codec.decode(codec.encode(precoders))


def mean_sent_bits(codec, precoders):
    return codec.sent_bits(codec.encode(precoders)).mean()


def main():
    deployment = Deployment(channel={"users": USERS}, ue={"antennas": 4})
    channel = open_channels(deployment)[:USERS].response("downlink", range(6, 624, 12))[:, 0]
    eigenvectors = subband_precoders(channel, np.arange(52) // 4, rank=4)
    ours = f"{'codec':28}{'rank':>5}{'longest':>9}{'sent':>7}{'ms':>8}{'ms alone':>10}"
    print(f"{ours}{'nr-csi ms':>11}{'speed-up':>10}{'SGCS':>8}{'nr-csi':>8}")
    for name, options, rank, peer, peer_options in ROWS:
        codec = make_codec(name, PANEL, SUBBANDS, rank=rank, **options)
        precoders = np.ascontiguousarray(eigenvectors[:, :rank])
        runs = [timed(round_trip, codec, precoders) for _ in range(3)]
        alone_ms = min(timed(round_trip, codec, precoders[:1])[1] for _ in range(3))
        held, ms = runs[0][0], min(ms for _, ms in runs)
        label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
        sent = mean_sent_bits(codec, precoders)
        line = f"{label:28}{rank:5}{codec.num_bits:9}{sent:7.1f}{ms:8.3f}{alone_ms:10.2f}"
        if HAS_PEER:
            some = precoders[: 8 if peer == "type1" else 64]
            theirs, peer_ms = timed(peer_precoders, peer, some, **peer_options)
            line += f"{peer_ms:11.1f}{peer_ms / ms:9.1f}x"
            # Type I's columns are not matched to eigenvectors, so above rank 1 their SGCS means nothing.
            if name != "type1" or rank == 1:
                line += f"{sgcs(held[: len(some)], some).mean():8.4f}{sgcs(theirs, some).mean():8.4f}"
        print(line)


if __name__ == "__main__":
    main()
