"""A BLER curve from csiloop's PDSCH beside the same link from plain Sionna blocks under XLA.

python tests/benchmarks/bler.py

Both send the same number of transport blocks at each SNR, which gives the same confidence: MCS 13 on two layers and
12 resource blocks, through one frequency-selective 2×2 channel that the UE knows, with an MMSE equaliser, exact
demapping and 20 iterations of sum-product decoding.
"""

import time

import numpy as np
from scipy.optimize import brentq, curve_fit
from scipy.special import ndtr, ndtri

from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.link.phy.bler_tables import bler_table
from csiloop.sim.link.phy.mmse import ideal_sinrs
from csiloop.sim.link.phy.pdsch import send_slot
from csiloop.sim.link.phy.transport import block_sizes
from csiloop.sim.link.settings import LinkSettings

MCS, LAYERS, BAND, BATCH, BATCHES = 13, 2, 144, 16, 8
LINK = LinkSettings(receiver="ideal")
SYMBOLS = LINK.data_symbols * BAND * LAYERS


def ours(channel):
    rng, arrived = np.random.default_rng(1), channel[None]
    ranks = np.array([LAYERS])
    return lambda noise_var: sum(
        not send_slot(arrived, ranks, [MCS], np.array([noise_var]), LINK, [rng])[0] for _ in range(BATCH)
    )


def sionnas(channel):
    import tensorflow as tf
    from sionna.phy import mapping, mimo, nr
    from sionna.phy.channel import AWGN

    order, rate, bits = (part[MCS].item() for part in block_sizes(SYMBOLS)[:3])
    encoder = nr.TBEncoder(bits, SYMBOLS * order, rate, order, LAYERS, channel_type="PDSCH")
    source, mapper, awgn = mapping.BinarySource(), mapping.Mapper("qam", order), AWGN()
    demapper, decoder = mapping.Demapper("app", "qam", order), nr.TBDecoder(encoder)
    matrices = tf.constant(np.tile(channel.transpose(2, 0, 1), (BATCH, LINK.data_symbols, 1, 1)))

    @tf.function(jit_compile=True)
    def lost(noise_var):
        sent = tf.reshape(mapper(encoder(source([BATCH, bits]))), (BATCH, -1, LAYERS))
        received = awgn(tf.linalg.matvec(matrices, sent), noise_var)
        covariance = tf.eye(2, batch_shape=matrices.shape[:2], dtype=tf.complex64) * tf.cast(noise_var, tf.complex64)
        symbols, variances = (tf.reshape(x, (BATCH, -1)) for x in mimo.lmmse_equalizer(received, matrices, covariance))
        return tf.reduce_sum(tf.cast(~decoder(demapper(symbols, variances))[1], tf.int32))

    return lambda noise_var: int(lost(tf.constant(noise_var, tf.float32)))


def waterfall_db(channel):
    """Where the tables put a BLER of one half."""

    def excess(snr_db):
        arrived = np.moveaxis(channel, -1, 0)[None, :, None].astype(np.complex64)
        sinrs = ideal_sinrs(arrived, LAYERS, np.array([10 ** (-snr_db / 10)]))
        return bler_table(SYMBOLS).bler(sinrs.ravel())[MCS] - 0.5

    return brentq(excess, 0, 40)


def main():
    rng = np.random.default_rng(0)
    turns = 15e3 * rng.exponential(1e-6, (12, 1)) * np.arange(BAND)
    channel = (complex_normal(rng, (2, LAYERS, 12)) @ np.exp(-2j * np.pi * turns) / 12**0.5).astype(np.complex64)
    snrs_db = waterfall_db(channel) + np.linspace(-0.4, 0.8, 7)
    print(f"{BATCH * BATCHES} blocks at each of", *snrs_db.round(2), "dB")
    print(f"{'':8}{'set-up/s':>9}{'curve/s':>9}{'Mbit/s':>8}{'10 % at/dB':>12}  BLER")
    results = []
    for name, make in (("Sionna", sionnas), ("csiloop", ours)):
        start = time.perf_counter()
        lost = make(channel)
        lost(1.0)
        ready = time.perf_counter()
        blers = [np.mean([lost(10 ** (-snr_db / 10)) for _ in range(BATCHES)]) / BATCH for snr_db in snrs_db]
        seconds = time.perf_counter() - ready
        (centre, width), _ = curve_fit(lambda x, m, s: ndtr((m - x) / s), snrs_db, blers, (snrs_db[2], 0.2))
        results.append((seconds, centre + width * ndtri(0.9)))
        mbps = len(snrs_db) * BATCH * BATCHES * block_sizes(SYMBOLS).payload_bits[MCS] / seconds / 1e6
        print(f"{name:8}{ready - start:9.1f}{seconds:9.2f}{mbps:8.2f}{results[-1][1]:12.2f} ", *np.round(blers, 2))
    (their_s, their_db), (our_s, our_db) = results
    print(f"{their_s / our_s:.1f}x faster without set-up (target 3x), {our_db - their_db:+.2f} dB apart (target 0.1)")


if __name__ == "__main__":
    main()
