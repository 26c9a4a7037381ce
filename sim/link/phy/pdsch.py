"""One PDSCH slot: coded blocks on a resource grid, through the precoded channel and the UE's receiver.

`send_bits` runs it bit by bit. `slot_sinrs` gives the SINRs that the same receiver would see, for the BLER tables.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from csiloop.components.core.arrays import phasor, power

from ...core.seeding import complex_normal
from ..settings import DMRS_SYMBOLS, SUBCARRIERS_PER_RB, LinkSettings
from . import dmrs
from .mmse import covariance, mmse_errors, noise_precision, product, sinrs
from .precoding import in_blocks
from .qam import demodulate, modulate
from .transport import TransportFormat, transport_format

# The BLER tables sample three evenly spaced subcarriers of each resource block, one for each DM-RS pair.
TONE_STEP = dmrs.PAIR_STEP
TABLE_TONES = slice(TONE_STEP // 2, None, TONE_STEP)
# The UE measures interference over two resource blocks, which never straddle a PRG's edge.
_WINDOW = 2 * SUBCARRIERS_PER_RB
# An estimation error below this share of the channel acts as added noise alone.
_HARMLESS_ERROR = 0.1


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
    """Sends each user one transport block on the whole band, and says which were decoded, [user].

    `arrived` [user, rx, layer, subcarrier] is the channel times the precoders. Each user in turn has `ranks` [user] of
    the layers.
    """
    band = arrived.shape[-1]
    codes = [transport_format(int(m), link.data_symbols * band, int(r)) for m, r in zip(mcs, ranks, strict=True)]
    payloads = [int(rng.integers(len(code.codewords))) for code, rng in zip(codes, rngs, strict=True)]
    bits = [code.codewords[payload] for code, payload in zip(codes, payloads, strict=True)]
    llrs = send_bits(arrived, np.repeat(ranks[:, None], band, axis=1), bits, noise_vars, link, rngs)
    return np.array(list(map(TransportFormat.delivers, codes, llrs, payloads)))


def send_bits(
    arrived: np.ndarray,
    ranks: np.ndarray,
    bits: Sequence[np.ndarray],
    noise_vars: np.ndarray,
    link: LinkSettings,
    rngs: Sequence[np.random.Generator],
) -> list[np.ndarray]:
    """Sends each user its coded `bits`, and returns log P(0)/P(1) for them as that user receives them.

    `arrived` is [user, rx, layer, subcarrier]. `ranks` [user, subcarrier] is a user's rank, or 0 outside its
    allocation. On each subcarrier the users take the layers in turn. The number of bits decides the modulation.
    """
    _, rx, layers, band = arrived.shape
    symbols, ports = link.data_symbols, _ports(ranks, layers)
    sequence = phasor((np.pi / 2 * (rngs[0].integers(4, size=(DMRS_SYMBOLS, band)) + 0.5)).astype(np.float32))
    patterns = dmrs.port_patterns(band)[ports, :, np.arange(band)].swapaxes(1, 2) * (ports >= 0)[:, None]
    grid = np.zeros((layers, DMRS_SYMBOLS + symbols, band), np.complex64)
    grid[:, :DMRS_SYMBOLS] = patterns * sequence

    sent = []
    for allocation, first, coded, rng in zip(ranks, ranks.cumsum(axis=0) - ranks, bits, rngs, strict=True):
        tones = np.flatnonzero(allocation)
        own = first[tones] + np.arange(allocation.max())[:, None]
        order, scrambler = len(coded) // (symbols * own.size), rng.integers(2, size=len(coded), dtype=np.bool_)
        grid[own, DMRS_SYMBOLS:, tones] = modulate(coded ^ scrambler, order).reshape(symbols, len(tones), -1).T
        sent.append((tones, own, order, scrambler))

    llrs = []
    for heard, (tones, own, order, scrambler), noise_var, rng in zip(arrived, sent, noise_vars, rngs, strict=True):
        received = product(heard[..., None, tones], grid[:, None][..., tones])[:, 0]
        received += complex_normal(rng, received.shape) * float(noise_var) ** 0.5
        if _knows_channel(link):
            others = heard[..., tones] * (np.arange(layers)[:, None, None] != own).all(axis=1)
            channel, precision = heard[:, own, tones], noise_precision(covariance(others), float(noise_var))
        else:
            pilots, own_ports = received[:, :DMRS_SYMBOLS] * sequence[:, tones].conj(), ports[own, tones]
            channel, precision = np.empty((rx, *own.shape), np.complex64), np.empty((rx, rx, len(tones)), np.complex64)
            # The UE estimates together all the subbands in which it has the same ports.
            port_sets = (1 << own_ports).sum(axis=0)
            for same in port_sets == np.unique(port_sets)[:, None]:
                measured = pilots[..., same], own_ports[:, same.argmax()], link.prg_subcarriers(same.sum())
                channel[..., same], precision[..., same] = _estimate(*measured, float(noise_var))
        soft = demodulate(*_equalize(received[:, DMRS_SYMBOLS:], channel, precision), order)
        llrs.append(soft * (1 - 2 * scrambler.view(np.int8)))
    return llrs


def _ports(ranks: np.ndarray, layers: int) -> np.ndarray:
    """The DM-RS port of each layer, or -1 where it is unused: `ranks` [user, subcarrier] -> [layer, subcarrier]."""
    ports = np.full((layers, ranks.shape[1]), -1)
    edges = [0, *np.flatnonzero(np.diff(ranks).any(axis=0)) + 1, ranks.shape[1]]
    for start, stop in itertools.pairwise(edges):
        used = sum(dmrs.assign_ports(tuple(filter(None, ranks[:, start].tolist()))), ())
        ports[: len(used), start:stop] = np.reshape(used, (-1, 1))
    return ports


def _estimate(pilots: np.ndarray, ports: np.ndarray, width: int, noise_var: float) -> tuple[np.ndarray, np.ndarray]:
    """The channel [rx, layer, subcarrier], and the inverse covariance of noise and interference [rx, rx, ...]."""
    band = pilots.shape[-1]
    estimates, errors = zip(*(dmrs.estimate_channel(pilots, port, width, noise_var) for port in ports), strict=True)
    channel = np.stack(estimates, axis=1)
    # Each group fills half of the elements at twice the power, so the residue has the data's covariance.
    residue = pilots - product(channel[:, :, None], dmrs.port_patterns(band)[ports, None])[:, 0]
    measured = _window_means(covariance(residue) / DMRS_SYMBOLS, _WINDOW)
    return channel, np.repeat(noise_precision(measured, sum(errors)), _WINDOW, axis=-1)[..., :band]


def _equalize(received: np.ndarray, channel: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[rx, symbol, subcarrier] -> unbiased symbols and their SINRs, both flat in the order sent."""
    matched, errors = mmse_errors(channel, precision)
    quality = np.maximum(sinrs(errors), 1e-6)
    weights = product(errors, matched) * (1 + 1 / quality)[:, None]
    symbols = product(weights[:, :, None], received[:, None])[:, 0].transpose(1, 2, 0)
    return symbols.ravel(), np.broadcast_to(quality.T, symbols.shape).ravel()


def slot_sinrs(own: np.ndarray, others: np.ndarray, noise_vars: np.ndarray, link: LinkSettings) -> np.ndarray:
    """The SINRs [layer, user, table tone] of users' `own` layers beside the `others`.

    Both are the channel times the precoders, [rx, layer, user, table tone]. `noise_vars` is [user].
    """
    leak, noise = covariance(others), noise_vars.astype(np.float32)[:, None]
    if _knows_channel(link):
        return sinrs(mmse_errors(own, noise_precision(leak, noise))[1])
    tones, window = own.shape[-1], _WINDOW // TONE_STEP
    errors = dmrs.expected_error(own, link.prg_subcarriers(tones * TONE_STEP), noise[:, 0])
    precision = noise_precision(_window_means(leak, window), noise + errors.sum(axis=0)[..., None])
    # What a Wiener filter misses of a channel is lost to the signal too. That shows below about -5 dB.
    missed = errors / (power(own).mean(axis=(0, 3)) + 1e-30)
    lost = np.clip(5 * (missed - _HARMLESS_ERROR), 0, np.minimum(missed, 1))
    own = own * np.sqrt(1 - lost, dtype=np.float32)[..., None]
    # Weights and soft bits that rest on a covariance from N samples lose about 1/N of the SINR per UE antenna.
    precision *= 1 - len(own) / (DMRS_SYMBOLS * _WINDOW)
    return sinrs(mmse_errors(own, np.repeat(precision, window, axis=-1)[..., :tones])[1])


def _window_means(x: np.ndarray, width: int) -> np.ndarray:
    counts = in_blocks(np.ones(x.shape[-1], np.float32), width).sum(axis=-1)
    return np.add.reduceat(x, np.arange(0, x.shape[-1], width), axis=-1) / counts
