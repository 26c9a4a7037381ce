"""Times precoder codecs beside nr-csi (github.com/z3rd3n/codebooks), if that is installed.

    python tests/benchmarks/codebooks.py [CODEC ...]

Users are UMa at 30 km/h, with intervals 2 ms apart. `longest` is `num_bits`, and `sent` the mean of `sent_bits`, which
a study counts. Times are wall time per report, to encode and decode. Ours go through real bits, in a batch of 128;
nr-csi takes one report at a time, and is not asked to pack its PMI. The score is the SGCS. Type I's columns are not
matched to eigenvectors, so above rank 1 its score is the MMSE rate on its nominal channel, in bit/s/Hz.
"""

import functools
import importlib.util
import sys
import time

import numpy as np

from csiloop.components import Panel, make_codec
from csiloop.components.feedback.nr.type1_codebook import nominal_channel, rates
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

PANEL, SUBBANDS, USERS = Panel(2, 8, 2), 13, 128
PANELS = {32: PANEL, 48: Panel(3, 8, 2), 64: Panel(4, 8, 2), 128: Panel(4, 16, 2)}
HAS_PEER = importlib.util.find_spec("nr_csi") is not None
# The codec, its options, the ports and the rank.
ROWS = [
    *(("etype2", {"combination": c}, 32, 1) for c in (1, 4, 6, 8)),
    *(("etype2", {"combination": 4}, *size) for size in ((32, 2), (32, 4), (48, 1), (64, 4), (128, 1), (128, 4))),
    *(
        ("etype2-doppler", {"combination": c, "intervals": n}, 32, 1)
        for c, n in ((1, 2), (2, 4), (5, 2), (5, 4), (5, 8))
    ),
    *(("etype2-doppler", {"combination": 6, "intervals": 4}, *size) for size in ((32, 2), (32, 4), (128, 1), (128, 2))),
    *(("fetype2", {"combination": c}, 32, rank) for c, rank in ((2, 1), (5, 1), (5, 2), (6, 4))),
    *(("type1", {}, 32, rank) for rank in (1, 2, 4)),
    *(("type1", {"mode": mode}, *size) for mode in "AB" for size in ((48, 4), (128, 1), (128, 2), (128, 4))),
    ("type2", {}, 32, 1),
    *(("entropy-ev", {"bits": bits}, 32, 1) for bits in (40, 109, 181)),
]
# The eType II combination that `entropy-ev` matches with so many bits.
MATCHED = {40: 1, 109: 4, 181: 6}


def peer_precoders(name, precoders, **options):
    """What nr-csi's gNB holds for eigenvectors [batch, layer, port, interval · subband]."""
    codebook, pmis = peer_pmis(name, precoders, **options)
    return np.array([np.concatenate(codebook.precoder(pmi)).T for pmi in pmis])


def peer_pmis(name, precoders, combination=4, intervals=1, mode=1, beams=4, psk=8, subband_amplitude=False):
    """nr-csi's codebook, and the PMI that its UE chooses for each report."""
    from nr_csi import codebooks
    from nr_csi.config import AntennaConfig

    batch, rank, ports, columns = precoders.shape
    system = AntennaConfig(PANELS[ports].columns, PANELS[ports].rows, 4, 4), columns // intervals
    ranks = {"ri_restriction": np.arange(4) < rank}
    if name == "type1" and ports > 32:
        codebook = codebooks.RefinedType1SinglePanelCodebook(*system, f"mode{mode}")
    elif name == "type1":
        codebook = codebooks.Type1Codebook(*system, mode)
    elif name == "type2":
        codebook = codebooks.R15Type2Codebook(*system, beams, psk, subband_amplitude)
    elif name == "fetype2":
        codebook = codebooks.R17Type2Codebook(*system, combination, 2, **ranks)
    elif name == "etype2-doppler":
        kind = codebooks.RefinedPredictedEType2Codebook if ports > 32 else codebooks.R18Type2Codebook
        codebook = kind(*system, intervals, combination, **ranks)
    else:
        kind = codebooks.RefinedEType2Codebook if ports > 32 else codebooks.R16Type2Codebook
        codebook = kind(*system, combination, **ranks)
    # It takes a channel, [slot, subband, rx, port]: this one has our eigenvectors, in their order.
    channels = precoders.conj().transpose(0, 3, 1, 2) * 0.8 ** np.arange(rank)[:, None]
    return codebook, [codebook.select(channel, rank) for channel in channels.reshape(batch, intervals, -1, rank, ports)]


def timed(function, *args, **options):
    start = time.perf_counter()
    result = function(*args, **options)
    return result, 1e3 * (time.perf_counter() - start) / len(result)


def round_trip(codec, precoders):
    return codec.decode(codec.encode(precoders))


def mean_sent_bits(codec, precoders):
    return codec.sent_bits(codec.encode(precoders)).mean()


@functools.cache
def moving_channels(ports, snapshots, slot_ms):
    """UMa at 30 km/h, with one tone in each resource block: [user, snapshot, rx, port, tone]."""
    gnb = {"rows": PANELS[ports].rows, "columns": PANELS[ports].columns}
    channel = {"users": USERS, "slots": snapshots, "slot_ms": slot_ms, "speed_kmh": 30}
    deployment = Deployment(channel=channel, gnb=gnb, ue={"antennas": 4})
    return open_channels(deployment)[:USERS].response("downlink", range(6, 624, 12))


@functools.cache
def eigenvectors(ports, interval, beamformed):
    """Four for each subband. If `beamformed`, each port is a DFT beam whose strongest delay is moved to 0."""
    channel = moving_channels(ports, {32: 8, 128: 4}.get(ports, 1), 2)[:, interval]
    if beamformed:
        taps = np.fft.ifft(PANELS[ports].beam_matrix() @ channel, 208).reshape(USERS, -1, ports // 2, 208)
        delays = np.tile((abs(taps) ** 2).sum(axis=1).argmax(axis=-1), 2)[:, None, :, None]
        channel = PANELS[ports].beam_matrix() @ channel * np.exp(2j * np.pi * delays * np.arange(52) / 208)
    return subband_precoders(channel, np.arange(52) // 4, rank=4)


def score(name, held, precoders):
    if name != "type1" or precoders.shape[1] == 1:
        return sgcs(held, precoders).mean()
    held = held / np.linalg.norm(held, axis=2, keepdims=True)
    return rates(np.einsum("blps,beps->elbs", held.conj(), nominal_channel(precoders))).mean() / np.log(2)


def main(names):
    ours = f"{'codec':42}{'ports':>6}{'rank':>5}{'longest':>9}{'sent':>7}{'ms':>8}{'ms alone':>10}"
    print(f"{ours}{'nr-csi ms':>11}{'speed-up':>10}{'score':>8}{'nr-csi':>8}")
    for name, options, ports, rank in (row for row in ROWS if not names or row[0] in names):
        codec = make_codec(name, PANELS[ports], SUBBANDS, rank=rank, **options)
        each = [eigenvectors(ports, interval, name == "fetype2")[:, :rank] for interval in range(codec.intervals)]
        precoders = np.ascontiguousarray(np.concatenate(each, axis=-1))
        runs = [timed(round_trip, codec, precoders) for _ in range(3)]
        alone_ms = min(timed(round_trip, codec, precoders[:1])[1] for _ in range(3))
        held, ms = runs[0][0], min(ms for _, ms in runs)
        label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
        sent = mean_sent_bits(codec, precoders)
        line = f"{label:42}{ports:6}{rank:5}{codec.num_bits:9}{sent:7.1f}{ms:8.3f}{alone_ms:10.2f}"
        if HAS_PEER:
            some = precoders[: 8 if (name, ports) == ("type1", 32) else 48]
            if name == "entropy-ev":
                name, options = "etype2", {"combination": MATCHED[options["bits"]]}
            theirs, peer_ms = timed(peer_precoders, name, some, **options)
            line += f"{peer_ms:11.1f}{peer_ms / ms:9.1f}x"
            line += f"{score(name, held[: len(some)], some):8.4f}{score(name, theirs, some):8.4f}"
        print(line)


if __name__ == "__main__":
    main(sys.argv[1:])
