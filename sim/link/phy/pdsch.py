"""One PDSCH slot: coded blocks on a resource grid, through the precoded channel and the UE's receiver.

`send_slot` runs it bit by bit. `slot_sinrs` gives the SINRs that the same receiver would see, for the BLER tables.
"""

from collections.abc import Sequence

import numpy as np

from csiloop.components.core.arrays import phasor

from ...core.seeding import complex_normal
from ..settings import DMRS_SYMBOLS, SUBCARRIERS_PER_RB, LinkSettings
from . import dmrs
from .mmse import hermitian, ideal_sinrs, mmse_errors, noise_precision, own_and_interference, product, sinrs
from .precoding import in_blocks
from .qam import demodulate, modulate
from .transport import transport_format

# The BLER tables sample three evenly spaced subcarriers of each resource block, one for each DM-RS pair.
TONE_STEP = dmrs.PAIR_STEP
TABLE_TONES = slice(TONE_STEP // 2, None, TONE_STEP)
# The UE measures interference over two resource blocks, which never straddle a PRG's edge.
_WINDOW = 2 * SUBCARRIERS_PER_RB


def _knows_channel(link: LinkSettings) -> bool:
    # DM-RS cannot follow a precoder that changes on every subcarrier.
    return link.receiver == "ideal" or link.prg == "subcarrier"


def send_slot(
    arrived: np.ndarray,
    ranks: np.ndarray,
    mcs: Sequence[int],
    noise_vars: np.ndarray,
    link: LinkSettings,
    rngs: Sequence[np.random.Generator],
) -> np.ndarray:
    """Sends each user one transport block, and says which were decoded, [user].

    `arrived` [user, rx, sender, layer, subcarrier] is the channel times the precoders; sender i serves user i on its
    first `ranks[i]` layers.
    """
    users, rx, *_, band = arrived.shape
    symbols = link.data_symbols
    formats = [transport_format(int(m), symbols * band, int(rank)) for m, rank in zip(mcs, ranks, strict=True)]
    layers = np.split(np.arange(sum(ranks)), np.cumsum(ranks)[:-1])
    ports = np.concatenate(dmrs.assign_ports(tuple(map(int, ranks))))
    sequence = phasor((np.pi / 2 * (rngs[0].integers(4, size=(DMRS_SYMBOLS, band)) + 0.5)).astype(np.float32))

    grid = np.empty((sum(ranks), DMRS_SYMBOLS + symbols, band), np.complex64)
    grid[:, :DMRS_SYMBOLS] = dmrs.port_patterns(band)[ports] * sequence
    payloads: list[int] = []
    scramblers: list[np.ndarray] = []
    for code, own, rng in zip(formats, layers, rngs, strict=True):
        payloads.append(int(rng.integers(len(code.codewords))))
        scramblers.append(rng.integers(2, size=(len(code.codewords[0]),), dtype=np.bool_))
        data = modulate(code.codewords[payloads[-1]] ^ scramblers[-1], code.bits_per_symbol)
        grid[own, DMRS_SYMBOLS:] = data.reshape(symbols, band, -1).transpose(2, 0, 1)

    channels = arrived[:, :, np.arange(arrived.shape[3]) < ranks[:, None]]
    decoded = np.empty(users, bool)
    for user, (code, own, noise_var) in enumerate(zip(formats, layers, map(float, noise_vars), strict=True)):
        received = product(channels[user][:, :, None], grid[:, None])[:, 0]
        received += complex_normal(rngs[user], (rx, *grid.shape[1:])) * noise_var**0.5
        if _knows_channel(link):
            others = np.delete(channels[user], own, axis=1)
            leak = np.einsum("ilk,jlk->ijk", others, others.conj())
            channel, precision = channels[user][:, own], noise_precision(leak, noise_var)
        else:
            pilots = received[:, :DMRS_SYMBOLS] * sequence.conj()
            channel, precision = _estimate(pilots, ports[own], link.prg_subcarriers(band), noise_var)
        llrs = demodulate(*_equalize(received[:, DMRS_SYMBOLS:], channel, precision), code.bits_per_symbol)
        llrs *= 1 - 2 * scramblers[user].view(np.int8)
        decoded[user] = code.delivers(llrs, payloads[user])
    return decoded


def _estimate(pilots: np.ndarray, ports: np.ndarray, width: int, noise_var: float) -> tuple[np.ndarray, np.ndarray]:
    """The channel [rx, layer, subcarrier], and the inverse covariance of noise and interference [rx, rx, ...]."""
    band = pilots.shape[-1]
    estimates, errors = zip(*(dmrs.estimate_channel(pilots, port, width, noise_var) for port in ports), strict=True)
    channel = np.stack(estimates, axis=1)
    # Each group fills half of the elements at twice the power, so the residue has the data's covariance.
    residue = pilots - product(channel[:, :, None], dmrs.port_patterns(band)[ports, None])[:, 0]
    covariance = _window_means(product(residue, hermitian(residue)) / DMRS_SYMBOLS, _WINDOW)
    return channel, np.repeat(noise_precision(covariance, sum(errors)), _WINDOW, axis=-1)[..., :band]


def _equalize(received: np.ndarray, channel: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[rx, symbol, subcarrier] -> unbiased symbols and their SINRs, both flat in the order sent."""
    matched, errors = mmse_errors(channel, precision)
    quality = np.maximum(sinrs(errors), 1e-6)
    weights = product(errors, matched) * (1 + 1 / quality)[:, None]
    symbols = product(weights[:, :, None], received[:, None])[:, 0].transpose(1, 2, 0)
    return symbols.ravel(), np.broadcast_to(quality.T, symbols.shape).ravel()


def slot_sinrs(arrived: np.ndarray, noise_vars: np.ndarray, link: LinkSettings) -> np.ndarray:
    """`arrived` [group, user, rx, sender, layer, slot, table tone] -> SINRs [layer, group, user, slot, table tone].

    `noise_vars` is [group, user].
    """
    if _knows_channel(link):
        return ideal_sinrs(arrived, noise_vars.astype(np.float32))
    own, leak = own_and_interference(arrived)
    noise = noise_vars.astype(np.float32)[..., None, None]
    tones, window = arrived.shape[-1], _WINDOW // TONE_STEP
    errors = dmrs.expected_error(own, link.prg_subcarriers(tones * TONE_STEP), noise[..., 0])
    precision = noise_precision(_window_means(leak, window), noise + errors.sum(axis=0)[..., None])
    # Weights and soft bits that rest on a covariance from N samples lose about 1/N of the SINR per UE antenna.
    precision *= 1 - len(own) / (DMRS_SYMBOLS * _WINDOW)
    return sinrs(mmse_errors(own, np.repeat(precision, window, axis=-1)[..., :tones])[1])


def _window_means(x: np.ndarray, width: int) -> np.ndarray:
    counts = in_blocks(np.ones(x.shape[-1], np.float32), width).sum(axis=-1)
    return np.add.reduceat(x, np.arange(0, x.shape[-1], width), axis=-1) / counts
