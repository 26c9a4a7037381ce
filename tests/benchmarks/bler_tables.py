"""Measures the EESM betas and BLER waterfalls in sim/link/phy/bler_tables.json, and rewrites that file.

python tests/benchmarks/bler_tables.py
"""

import json
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from csiloop.sim.core.seeding import complex_normal, stream
from csiloop.sim.link.phy import bler_tables
from csiloop.sim.link.phy.qam import demodulate, modulate
from csiloop.sim.link.phy.transport import MCS_COUNT, TransportFormat, block_sizes

SIZES = 5
FEWEST_SYMBOLS = 108
BETAS = np.geomspace(0.5, 400, 600)


def onsets_db(code, profile, guess_db, reach_db, trials, rng):
    """For each of `trials` noise draws, the SNR at which the block starts to decode under the SINR `profile`."""
    found = []
    for _ in range(trials):
        scrambler = rng.integers(2, size=code.codewords.shape[1], dtype=bool)
        sent, noise = modulate(code.codewords[0] ^ scrambler, code.bits_per_symbol), complex_normal(rng, profile.shape)
        gains, snr_db = rng.permutation(profile), guess_db + rng.uniform(-0.1, 0.1)
        for step_db in reach_db / 2 ** np.arange(1, 7):
            sinrs = (gains * 10 ** (snr_db / 10)).astype(np.float32)
            llrs = demodulate(sent + noise / np.sqrt(sinrs), sinrs, code.bits_per_symbol)
            snr_db += -step_db if code.delivers(np.where(scrambler, -llrs, llrs), 0) else step_db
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
        misses.append(bler_tables.effective_sinr_db(profile * 10 ** (onset_db / 10), BETAS) - awgn_db)
    best = np.square(misses).sum(axis=0).argmin()
    return BETAS[best], np.abs(misses)[:, best].max()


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


if __name__ == "__main__":
    print("MCS  waterfall/dB  width/dB    beta  worst EESM miss/dB")
    rows = ",\n".join(json.dumps(measure(mcs)) for mcs in range(MCS_COUNT))
    text = f'{{"version": {bler_tables.TABLE_VERSION}, "mcs": [\n{rows}\n]}}\n'
    Path(bler_tables.__file__).with_suffix(".json").write_text(text)
