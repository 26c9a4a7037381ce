"""Checks that stop an import whose data does not look like what it is said to be.

Each looks at a sample of users after all options have been applied, and returns the cause and its remedy, or None.
tests/benchmarks/import_checks.py measures how often they stop clean data and how often they find a fault.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import adjoint, power

from . import measures
from .links import RawLink, port_numbers, single_precision
from .measures import neighbour_correlation
from .options import PORT_ORDER, as_flags

# A first path this late, or an uplink this far off, is more than a timing error.
_LATE_S = 500e-9


@dataclass
class Sample:
    """Some users of one link at their first snapshot.

    `stored` [user, rx, port, n] is what the file holds, less any offset. `band` [user, rx, port, subcarrier] is the
    response at unit power, of which the lowest `width` subcarriers are imported. `first_s` [user] is the first arrival.
    `hints` are options that the file's other variables suggest. An uplink's sample knows its `downlink`'s.
    """

    link: RawLink
    stored: np.ndarray
    band: np.ndarray
    width: int
    first_s: np.ndarray
    hints: dict[str, str]
    downlink: "Sample | None"

    @cached_property
    def profile(self) -> tuple[np.ndarray, np.ndarray]:
        return measures.signed_profile(self.band)

    @cached_property
    def early_and_late(self) -> tuple[float, float]:
        """The shares of the power that arrive clearly before and clearly after zero delay."""
        taps, profile = self.profile
        return profile[:, taps < -2].sum(axis=1).mean(), profile[:, taps > 2].sum(axis=1).mean()

    @cached_property
    def covariance(self) -> np.ndarray:
        """Between the ports, summed over the band, [user, port, port]."""
        return (self.band @ adjoint(self.band)).sum(axis=1) / self.band[0, :, 0].size

    @cached_property
    def directions(self) -> np.ndarray:
        return measures.directions(self.covariance, self.link.options.panel)

    @property
    def is_band(self) -> bool:
        """Whether the file holds a whole band, as a response or as taps."""
        return self.link.delays is None and self.link.options.content == "band"

    @cached_property
    def shows_delays(self) -> bool:
        """Whether it holds a band with subcarriers close enough for its delays to be seen."""
        return self.is_band and self.band.shape[-1] >= 12 and _smoothness(self.band) > 0.5

    @property
    def axes_flag(self) -> str:
        return "--uplink-axes" if self.downlink else "--axes"

    @property
    def tap_s(self) -> float:
        return 1 / (self.band.shape[-1] * self.link.spacing_hz)

    def hint(self, **placeholders: str) -> str:
        """These options as flags, with the file's own variables and units where they are known."""
        return as_flags({key: self.hints.get(key, value) for key, value in placeholders.items()})


def offset(sample: Sample) -> str | None:
    """Real and imaginary parts are as often negative as positive."""
    parts = np.stack([sample.stored.real, sample.stored.imag], axis=1).reshape(len(sample.stored), 2, -1)
    centres, above = np.median(parts, axis=2), (parts > 0).mean(axis=2)
    one_sided = ((above > 0.9) | ((parts < 0).mean(axis=2) > 0.9)).all(axis=1)
    # A line of sight at broadside is one-sided too, but its real and imaginary parts agree only by chance.
    is_likely = len(parts) >= 8 or (parts.min() >= 0 and parts.max() <= 1 and abs(centres.mean() - 0.5) < 0.1)
    agree = np.ptp(centres, axis=1) < (0.25 if is_likely else 0.03) * np.abs(centres).max(axis=1)
    if np.mean(one_sided & agree) <= 0.5:
        return None
    centre = np.median(centres) + sample.link.options.offset
    usual = 2.0 ** np.round(np.log2(abs(centre) or 1))
    centre = usual if abs(centre / usual - 1) < 0.03 else centre
    cause = "no value is negative" if parts.min() >= 0 else "the values are not centred on zero"
    return f"{cause}, as if zero were stored as another number; give --offset {centre:.6g}"


def real_gains(sample: Sample) -> str | None:
    """The gains of an array have phases."""
    if sample.link.delays is None or sample.link.values.variable.kind == "complex" or sample.stored.imag.any():
        return None
    gains = sample.stored.real[sample.stored != 0]
    in_db = np.mean(gains < 0) > 0.7 or np.median(gains) > 20
    units = {"gain_unit": "db" if in_db else "UNIT", f"{sample.link.name}_phases": "VARIABLE", "phase_unit": "UNIT"}
    return f"the gains are real and {'look like dB' if in_db else 'have no phases'}; give {sample.hint(**units)}"


def eigenvectors(sample: Sample) -> str | None:
    """A channel's power varies over the band."""
    if not (sample.is_band and sample.link.values.has("subcarrier")) or sample.downlink:
        return None
    magnitudes = np.abs(sample.stored / max(1, np.abs(sample.stored).max()))
    # A flat channel at that scale has unit vectors too, but the same ones on every subcarrier.
    if np.allclose(np.square(magnitudes).sum(axis=2), 1, atol=1e-3) and magnitudes.std(axis=3).mean() > 1e-3:
        return "each subcarrier holds a vector of unit length, as a precoder does; give --content precoders"
    return None


def axes(sample: Sample) -> str | None:
    """Users are unrelated to each other, and a band changes more over its width than they do."""
    flag = sample.axes_flag
    if sample.is_band and sample.link.values.has("delay") and sample.stored.shape[-1] >= 24:
        taps = single_precision(sample.stored)
        if _smoothness(taps) > 0.8 and np.quantile(measures.subcarrier_power(taps), 0.25) > 0.3:
            return f"the delay axis is smooth and evenly filled, as subcarriers are; check {flag}"
    if len(sample.band) < 12 or not sample.is_band:
        return None
    flat, (early, late) = sample.band.reshape(len(sample.band), -1), sample.early_and_late
    if np.median(np.vecdot(flat[:-1], flat[1:]).real) > 0.75 * flat.shape[1] and late < max(0.01, 3 * early):
        cause = "neighbouring users are nearly equal, as subcarriers or snapshots are, and the band shows no delays"
        return f"{cause}; check {flag}, as in {flag} subcarrier,time,rx,port for MATLAB's resource grid"
    return None


def paths(sample: Sample) -> str | None:
    """Neighbouring subcarriers are alike. White noise passes, since it is nothing else in disguise."""
    link, name, users, count = sample.link, sample.link.name, len(sample.band), sample.band.shape[-1]
    if not (sample.is_band and link.values.has("subcarrier")):
        return None
    powers = power(sample.band).mean(axis=(1, 2), keepdims=True)
    chance = min(0.6, 0.1 + 1.5 / np.sqrt(users * (count - 1)))
    # Weak paths show best with all entries weighted alike, and taps with the weights of their powers.
    likenesses = map(neighbour_correlation, (sample.band / np.sqrt(np.maximum(powers, 1e-30)), sample.band))
    unrelated = (abs(each.mean()) < chance and np.median(np.abs(each)) < 0.4 + 1 / count for each in likenesses)
    is_comb = not (powers[..., ::2].any() and powers[..., 1::2].any())
    if is_comb or not any(unrelated):
        return None
    antennas = sample.band[0, ..., 0].size
    uneven = np.median(np.std(np.log(np.maximum(powers, 1e-3)), axis=-1)) > 0.3 + 1.5 / np.sqrt(antennas)
    steered = _smoothness(sample.band.swapaxes(2, 3)) > 0.2 + 2 / np.sqrt(antennas * count)
    if not (uneven or steered or f"{name}_delays" in sample.hints):
        return None
    named = ",".join(axis.name for axis in link.values.axes).replace("subcarrier", "path")
    return (
        f"neighbouring entries are unrelated, as paths are; give {sample.axes_flag} {named}"
        f" {sample.hint(**{f'{name}_delays': 'VARIABLE'})}, or for taps call that axis delay"
    )


def fft_order(sample: Sample) -> str | None:
    """A band is smooth from end to end. Its only jump is from the last subcarrier round to the first."""
    link, count, is_taps = sample.link, sample.band.shape[-1], sample.link.values.has("delay")
    if not sample.is_band:
        return None
    powers = np.fft.fftshift(measures.subcarrier_power(sample.band))
    in_middle = min(measures.guard_width(powers), measures.guard_width(powers[::-1])) > 1
    if is_taps and not link.fft_order:
        # The skirts of a baseband tap alternate in sign, however weak they are.
        signs = np.sign(single_precision(sample.stored))
        chance = 2.5 / np.sqrt(np.count_nonzero(signs.any(axis=(1, 2))))
        in_middle |= neighbour_correlation(signs).real.mean() < -0.2 - chance
    # A few taps smear a jump over several subcarriers.
    smear = int(np.ceil(3 * count / link.values.shape[4])) if is_taps else 0
    if not in_middle and sample.shows_delays and (place := measures.jump(sample.band, smear)):
        in_middle = abs(place - count / 2) <= 1 + smear / 3
        if not (in_middle or is_taps):
            return f"the band jumps at subcarrier {place} of {count}; save the subcarriers in ascending order"
    if not in_middle:
        return None
    flag = "--uplink-fft-order" if sample.downlink else "--centered" if is_taps else "--fft-order"
    if link.fft_order:
        undo = f"give --no-{flag[2:]}" if sample.downlink else f"leave out {flag}"
        return f"the band jumps in its middle once reordered; {undo}"
    cause = "the taps are centred on the carrier" if is_taps else "the subcarriers are in FFT order"
    return f"the band jumps in its middle: {cause}; give {flag}"


def guards(sample: Sample) -> str | None:
    """Every subcarrier that is scored holds a channel."""
    if not sample.is_band:
        return None
    imported = sample.band[..., : sample.width]
    (band, nulls), powers = measures.used_band(imported), measures.subcarrier_power(imported)
    if (empty := np.sum(powers[band] < 1e-12)) > len(nulls) and sample.link.values.has("subcarrier"):
        return f"{empty} subcarriers inside the band are empty; save only those in use, with --uplink-step for a comb"
    if band != slice(0, len(powers)):
        return f"only subcarriers {band.start} to {band.stop - 1} of {len(powers)} are in use; give --drop-guards"
    if len(nulls):
        return "the subcarrier at the carrier is empty, and would be scored; give --drop-guards"
    return None


def real_parts(sample: Sample) -> str | None:
    """The real part of a response has each path at its delay and at minus its delay."""
    taps, profile = sample.profile
    late = profile[:, (taps > 1) & (taps < len(taps) / 2)]
    early = profile[:, (taps < -1) & (taps > -len(taps) / 2)][:, ::-1]
    # Two unrelated real parts fade apart, which only many users average out. An early uplink is somewhat symmetric.
    limit = 0.86 if len(late) >= 8 and not sample.downlink else 0.995
    mirrored = late.sum() > 0.02 * len(late) and np.sqrt(late * early).sum() > limit * (late + early).sum() / 2
    if sample.shows_delays and mirrored and _smoothness(sample.band) > 0.7:
        cause = "each path has a twin at minus its delay, as in real data"
        return f"{cause}; check {sample.axes_flag}, or give --{sample.link.name}-imag"
    return None


def negative_delays(sample: Sample) -> str | None:
    """A downlink's paths arrive after zero delay. An uplink may well be early."""
    if sample.downlink or not sample.shows_delays:
        return None
    (taps, profile), (early, late) = sample.profile, sample.early_and_late
    # Echoes follow the strongest path. With the opposite sign they come before it.
    lag = (taps - taps[profile.argmax(axis=1), None] + len(taps) // 2) % len(taps) - len(taps) // 2
    before, after = ((profile * side).sum(axis=1).mean() for side in (lag < -2, lag > 2))
    least = 0.004 if len(taps) >= 48 else 0.02
    if early <= 3 * late + least or (sample.link.options.align_delays and before <= 2 * after + least):
        return None
    if after > 2 * before + least:
        return "the paths arrive before zero delay; give --align-delays"
    undo = "leave out" if sample.link.conjugated else "give"
    return f"the paths arrive before zero delay; {undo} --conjugate, or if they are only early --align-delays"


def late(sample: Sample) -> str | None:
    """A UE synchronises to its first path, so a time of flight would count against every interpolator."""
    link, first_s = sample.link, np.median(sample.first_s)
    if sample.downlink or link.options.align_delays or not (link.delays or sample.shows_delays):
        return None
    if link.delays:
        # A few paths with random delays start late by about their own spread.
        taps, profile = sample.profile
        spread = np.sqrt(np.maximum(profile @ taps**2 - (profile @ taps) ** 2, 0))
        limit_s = max(_LATE_S, 2 * np.median(spread) * sample.tap_s)
    else:
        # The filter that makes baseband taps has a lag of its own.
        lag = (16 if link.options.centered else 2) * link.values.has("delay")
        limit_s = max(_LATE_S, lag * sample.tap_s) + sample.tap_s / 2
    advice = ", and for baseband taps --centered" if link.values.has("delay") and not link.fft_order else ""
    if first_s > limit_s:
        return f"the first path typically arrives {1e9 * first_s:,.0f} ns late; give --align-delays{advice}"
    return None


def port_order(sample: Sample) -> str | None:
    """In the right order, all neighbours along a row or a column of the panel differ by the same phase."""
    link, panel = sample.link, sample.link.options.panel
    if link.values.has("angle") or link.options.content == "precoders":
        return None
    stored_as = np.argsort(port_numbers(panel, link.port_order).ravel())
    # QuaDRiGa's order comes first, to be named first among equals.
    tried = ("column", "row", "pol"), *itertools.permutations(PORT_ORDER)
    orders = {order: measures.regularity(sample.covariance, stored_as[port_numbers(panel, order)]) for order in tried}
    best = max(orders.values(), key=np.mean)
    if best.mean() > 0.6 + 0.3 / len(best) and _exceeds(
        best - orders[link.port_order], 0.08 * max(1, np.sqrt(8 / len(best)))
    ):
        flag = "--uplink-port-order" if sample.downlink else "--port-order"
        # Axes of equal length, such as two rows and two polarisations, fit either way round.
        ties = (order for order, fit in orders.items() if fit.mean() > best.mean() - 1e-3)
        names = dict.fromkeys(
            ",".join(name for name in order if name != "pol" or panel.polarizations == 2) for order in ties
        )
        return (
            f"the ports form a {panel} panel only in another order; check --panel, or give {flag} {' or '.join(names)}"
        )
    return None


def conjugated_uplink(sample: Sample) -> str | None:
    """Both links of a user leave the panel in the same directions, and a conjugate mirrors them."""
    if not sample.downlink:
        return None
    down, up = sample.downlink.directions, sample.directions
    same, mirrored = (down * up.conj()).sum(axis=1).real, (down * up).sum(axis=1).real
    # Delays tell even where the array is not calibrated.
    comb = sample.downlink.band[..., :: sample.link.step]
    alike, reverse = (np.diag(measures.delay_likeness(comb, band)) for band in (sample.band, sample.band.conj()))
    by_direction, by_delay = mirrored - same, 5 * (reverse - alike) * (reverse.mean() > 0.85)
    # Likeness that chance could give does not count against the data.
    if mirrored.mean() < np.clip(2.5 / np.sqrt(max(1, up.shape[1])), 0.25, 0.85):
        is_steady = len(same) >= 4 and by_delay.mean() > 3.5 * by_delay.std(ddof=1) / np.sqrt(len(same))
        by_direction, by_delay = np.minimum(by_direction, 0), by_delay * is_steady
    if _exceeds(by_direction + by_delay, 0.1 * max(1, 8 / len(same))):
        advice = "leave out" if sample.link.options.conjugate_uplink else "give"
        return f"the uplink mirrors the downlink, as its conjugate would; {advice} --conjugate-uplink"
    return None


def other_users(sample: Sample) -> str | None:
    """An uplink is more like its own downlink than like others, in its directions or at least in its delays."""
    if not sample.downlink or len(sample.band) < 8:
        return None
    likeness, many = (sample.downlink.directions @ adjoint(sample.directions)).real, len(sample.band) >= 24
    own, best = np.diag(likeness).mean(), likeness.max(axis=0).mean()
    # The uplinks of an uncalibrated array are like no downlink at all, which says nothing about whose they are.
    is_calibrated = best > max(2.3 / np.sqrt(max(1, sample.directions.shape[1])), 0.4 if many else 0.7)
    by_delay = measures.delay_likeness(sample.downlink.band[..., :: sample.link.step], sample.band)
    wins = max(_wins(likeness), _wins(by_delay))
    # A narrow band shows one fading pattern more than it shows directions.
    by_chance = wins < (0.65 if sample.band.shape[-1] > 100 else 0.57)
    if is_calibrated and by_chance and own < min(best - 0.33, max(0.28, 0.45 * best * many)):
        return "the uplink seems to be of other users than the downlink; check --uplink and --uplink-axes"
    return None


def uplink_timing(sample: Sample) -> str | None:
    """Timing advance keeps the links within a few hundred ns of each other."""
    down = sample.downlink
    if not down or not all(each.link.delays or each.shows_delays for each in (down, sample)):
        return None
    gap_s, limit_s = np.median(sample.first_s - down.first_s), _LATE_S + max(sample.tap_s, down.tap_s)
    # A weak first path can fade on one link, so the strongest must have moved too.
    peaks_s = [each.profile[0][each.profile[1].argmax(axis=1)] * each.tap_s for each in (down, sample)]
    moved_s = np.sign(gap_s) * np.median(peaks_s[1] - peaks_s[0])
    if min(abs(gap_s), 1.5 * moved_s) > limit_s and not sample.link.options.align_uplink:
        side, doubt = ("after", "") if gap_s > 0 else ("before", ", or if it is conjugated --conjugate-uplink")
        return f"the uplink typically starts {1e9 * abs(gap_s):,.0f} ns {side} the downlink; give --align-uplink{doubt}"
    return None


# In this order, since a fault of one kind can look like a later one.
_CHECKS: tuple[Callable[[Sample], str | None], ...] = (
    *(offset, real_gains, eigenvectors, axes, fft_order, paths, guards, real_parts, negative_delays, late, port_order),
    *(conjugated_uplink, other_users, uplink_timing),
)
CHECKS = {check.__name__.replace("_", "-"): check for check in _CHECKS}
# Frozen snapshots are looked for in all users, while they are screened.
ACCEPTABLE = (*CHECKS, "frozen")


def run_checks(samples: list[Sample]) -> None:
    """Raises the first fault that the user has not accepted, taking the downlink first."""
    for sample, (name, check) in itertools.product(samples, CHECKS.items()):
        if name not in sample.link.options.accept and (fault := check(sample)):
            raise stop(name, f"{sample.link.values.label}: {fault}")


def stop(name: str, fault: str) -> CsiloopError:
    return CsiloopError(f"{fault} (if the data really is so: --accept {name})")


def _smoothness(values: np.ndarray) -> float:
    """How alike neighbours along the last axis are for a typical user, from 0 to 1."""
    return float(np.median(np.abs(neighbour_correlation(values))))


def _exceeds(values: np.ndarray, limit: float) -> bool:
    """Whether the mean of the users' values is above `limit`, and most of them agree with its sign."""
    return bool(values.mean() > limit and np.mean(values > 0) > 0.6)


def _wins(likeness: np.ndarray) -> float:
    """How often a downlink is more like its own uplink than like another user's."""
    return float((np.diag(likeness)[:, None] > likeness).sum() / (likeness.size - len(likeness)))
