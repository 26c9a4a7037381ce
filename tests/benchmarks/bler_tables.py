"""Measures the EESM betas, waterfalls and soft-combining gaps of sim/link/phy/bler_tables.json, and rewrites it.

python tests/benchmarks/bler_tables.py
"""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from csiloop.sim.core.seeding import complex_normal, stream
from csiloop.sim.link.phy import bler_tables
from csiloop.sim.link.phy.qam import demodulate, modulate
from csiloop.sim.link.phy.soft_combining import SoftCombining
from csiloop.sim.link.phy.transport import MCS_COUNT, TransportFormat, block_sizes

SIZES = 5
FEWEST_SYMBOLS = 108
BETAS = np.geomspace(0.5, 400, 600)


def onsets_db(code, profile, guess_db, reach_db, trials, rng, transmissions=1):
    """For each of `trials` noise draws, the SNR at which the block starts to decode under the SINR `profile`."""
    found = []
    for _ in range(trials):
        draws = []
        for transmission in range(transmissions):
            bits = code.coded_bits(transmission, 1)[0]
            scrambler = rng.integers(2, size=len(bits), dtype=bool)
            draws.append(
                (scrambler, modulate(bits ^ scrambler, code.bits_per_symbol), complex_normal(rng, profile.shape))
            )
        gains, snr_db = rng.permutation(profile), guess_db + rng.uniform(-0.1, 0.1)
        for step_db in reach_db / 2 ** np.arange(1, 7):
            sinrs = (gains * 10 ** (snr_db / 10)).astype(np.float32)
            soft_bits = 0
            for transmission, (scrambler, sent, noise) in enumerate(draws):
                llrs = demodulate(sent + noise / np.sqrt(sinrs), sinrs, code.bits_per_symbol)
                soft_bits = soft_bits + code.soft_bits(np.where(scrambler, -llrs, llrs), transmission, 1)
            snr_db += -step_db if code.decodes(soft_bits, 0) else step_db
        found.append(snr_db)
    return np.array(found)


def fit_beta(code, symbols, awgn_db, rng):
    """The β that best maps log-normal (2, 4 and 6 dB) and two-branch Rayleigh fading onto the AWGN waterfall."""
    quantiles = (np.arange(symbols) + 0.5) / symbols
    profiles = [10 ** (spread_db * ndtri(quantiles) / 10) for spread_db in (2, 4, 6)]
    profiles.append(rng.gamma(2, 0.5, symbols))
    misses = []
    for profile in profiles:
        onset_db = onsets_db(code, profile, awgn_db + 1.5, 3.5, 5, rng).mean()
        sinrs = np.tile(profile * 10 ** (onset_db / 10), (len(BETAS), 1))
        misses.append(bler_tables.effective_sinr_db(sinrs, BETAS) - awgn_db)
    best = np.square(misses).sum(axis=0).argmin()
    return BETAS[best], np.abs(misses)[:, best].max()


def combining_gaps_db(mcs):
    """How much more SNR the decoder needs than `SoftCombining` says, after 2, 3 and 4 transmissions on AWGN."""
    rng, order, rate = stream(0, "combining", mcs), *(part[mcs] for part in block_sizes(FEWEST_SYMBOLS)[:2])
    sizes = range(symbols := int((3700 if rate <= 0.25 else 8200) / (order * rate)), symbols + 1)
    code, combining = TransportFormat(mcs, symbols, 1), SoftCombining(bler_tables.BlerTable(sizes), sizes, np.inf)
    formats, gaps_db = (np.array([0]), np.array([mcs])), []
    for count in np.array([[2], [3], [4]]):

        def margin_db(snr_db, count=count):
            return combining.margin_db(formats, count, count, count * combining.information(formats, snr_db)).item()

        onset_db = onsets_db(code, np.ones(symbols), brentq(margin_db, -30, 30), 4, 4, rng, count.item()).mean()
        gaps_db.append(round(margin_db(onset_db), 2))
    return gaps_db


def measure(mcs):
    rng = stream(0, "tables", mcs)
    order, rate = (part[mcs] for part in block_sizes(FEWEST_SYMBOLS)[:2])
    most_symbols = (3700 if rate <= 0.25 else 8200) / (order * rate)
    row = {"block_bits": [], "gap_db": [], "width_db": []}
    for symbols in np.geomspace(FEWEST_SYMBOLS, most_symbols, SIZES).astype(int).tolist():
        sizes, code = block_sizes(symbols), TransportFormat(mcs, symbols, 1)
        bits, limit_db = int(sizes.block_bits[mcs]), bler_tables.shannon_db(sizes, symbols)[mcs]
        trials, reach_db = np.clip(200_000 // bits, 40, 200), 2 + 30 / bits**0.5
        onsets = onsets_db(code, np.ones(symbols), limit_db + 2, reach_db, trials, rng)
        for key, value in zip(row, (bits, onsets.mean() - limit_db, onsets.std(ddof=1)), strict=True):
            row[key].append(round(value, 3))
    beta, miss_db = fit_beta(code, symbols, onsets.mean(), rng)
    print(f"{mcs:3} {onsets.mean():13.2f} {onsets.std():9.2f} {beta:7.2f} {miss_db:17.2f}", flush=True)
    return {"beta": round(beta, 2)} | row


def write(rows):
    text = f'{{"version": {bler_tables.TABLE_VERSION}, "mcs": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]}\n"
    Path(bler_tables.__file__).with_suffix(".json").write_text(text)


if __name__ == "__main__":
    print("MCS  waterfall/dB  width/dB    beta  worst EESM miss/dB")
    rows = [measure(mcs) | {"combining_gap_db": [0, 0, 0]} for mcs in range(MCS_COUNT)]
    # The gaps are measured against the new waterfalls.
    write(rows)
    write([row | {"combining_gap_db": combining_gaps_db(mcs)} for mcs, row in enumerate(rows)])
