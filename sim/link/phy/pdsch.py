"""One PDSCH slot: coded blocks on a resource grid, through the precoded channel and the UE's receiver.

`send_bits` runs it bit by bit. `slot_sinrs` gives the SINRs that the same receiver would see, for the BLER tables.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from csiloop.components.core.arrays import phasor

from ...core.seeding import complex_normal
from ..settings import DMRS_SYMBOLS, SUBCARRIERS_PER_RB, LinkSettings
from . import dmrs
from .mmse import Estimation, equalizer, scheduled_sinrs
from .qam import demodulate, modulate
from .transport import TransportFormat, transport_format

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
        received = _applied(heard[..., tones], grid[..., tones])
        received += complex_normal(rng, received.shape) * float(noise_var) ** 0.5
        if _knows_channel(link):
            others = heard[..., tones] * (np.arange(layers)[:, None, None] != own).all(axis=1)
            channel, interference, noise = heard[:, own, tones], _covariance(others), np.full(len(tones), noise_var)
        else:
            pilots, own_ports = received[:, :DMRS_SYMBOLS] * sequence[:, tones].conj(), ports[own, tones]
            channel, noise = np.empty((rx, *own.shape), np.complex64), np.empty(len(tones))
            interference = np.empty((len(tones), rx, rx), np.complex64)
            # The UE estimates together all the subbands in which it has the same ports.
            port_sets = (1 << own_ports).sum(axis=0)
            for same in port_sets == np.unique(port_sets)[:, None]:
                measured = pilots[..., same], own_ports[:, same.argmax()], link.prg_subcarriers(same.sum())
                channel[..., same], interference[same], noise[same] = _estimate(*measured, float(noise_var))
        soft = demodulate(*_equalize(received[:, DMRS_SYMBOLS:], channel, interference, noise), order)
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


def _estimate(
    pilots: np.ndarray, ports: np.ndarray, width: int, noise_var: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The channel [rx, layer, subcarrier], the covariance of all else [subcarrier, rx, rx], and the error variance."""
    band = pilots.shape[-1]
    estimates, errors = zip(*(dmrs.estimate_channel(pilots, port, width, noise_var) for port in ports), strict=True)
    channel = np.stack(estimates, axis=1)
    # Each group fills half of the elements at twice the power, so the residue has the data's covariance.
    residue = pilots - _applied(channel, dmrs.port_patterns(band)[ports])
    starts = np.arange(0, band, _WINDOW)
    widths = np.diff(starts, append=band)
    measured = np.add.reduceat(_covariance(residue), starts) / (DMRS_SYMBOLS * widths[:, None, None])
    return channel, np.repeat(measured, widths, axis=0), sum(errors)


def _equalize(
    received: np.ndarray, channel: np.ndarray, interference: np.ndarray, noise_vars: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[rx, symbol, subcarrier] -> unbiased symbols and their SINRs, both flat in the order sent."""
    by_tone = (np.ascontiguousarray(part, np.complex64) for part in (np.moveaxis(channel, -1, 0), interference))
    weights, sinrs = equalizer(*by_tone, noise_vars.astype(float))
    symbols = _applied(np.moveaxis(weights, 0, -1), received).transpose(1, 2, 0)
    return symbols.ravel(), np.broadcast_to(sinrs, symbols.shape).ravel()


def _applied(matrices: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """`matrices` [i, k, subcarrier] times `grid` [k, symbol, subcarrier] -> [i, symbol, subcarrier]."""
    out = matrices[:, 0, None] * grid[0]
    for k in range(1, len(grid)):
        out += matrices[:, k, None] * grid[k]
    return out


def _covariance(samples: np.ndarray) -> np.ndarray:
    """The sum of the outer products: [rx, sample, subcarrier] -> [subcarrier, rx, rx]."""
    return np.moveaxis(_applied(samples, samples.conj().swapaxes(0, 1)), -1, 0)


def slot_sinrs(
    arrived: np.ndarray, ranks: np.ndarray, resource_blocks: np.ndarray, noise_vars: np.ndarray, link: LinkSettings
) -> np.ndarray:
    """The SINRs of each user's block, [cell, user, layer, table tone]. They are NaN where it is not sent.

    `arrived` [cell, table tone, user, rx, layer] is the channel times the precoders. In subbands of `resource_blocks`
    [subband], the users take `ranks` [cell, subband, user] of the layers in turn. `noise_vars` is [cell, user].
    """
    (cells, _, _, rx, layers), widths = arrived.shape, (SUBCARRIERS_PER_RB * resource_blocks).tolist()
    edges = np.array([0, *itertools.accumulate(widths)]) // TONE_STEP
    if _knows_channel(link):
        window, errors, amplitudes = 1, np.zeros(ranks.shape), np.ones((cells, len(widths), layers))
    else:
        window, prg_widths = _WINDOW // TONE_STEP, [link.prg_subcarriers(width) for width in widths]
        errors, amplitudes = dmrs.estimation_losses(arrived, ranks, edges, prg_widths, noise_vars)
        # Weights and soft bits that rest on a covariance from N samples lose about 1/N of the SINR per UE antenna.
        amplitudes *= max(1 - rx / (DMRS_SYMBOLS * _WINDOW), 0) ** 0.5
    estimation = Estimation(window, noise_vars[:, None] + errors, amplitudes)
    return scheduled_sinrs(arrived, ranks, edges, estimation, link.rank)
