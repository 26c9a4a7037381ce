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
from csiloop.components.core.arrays import adjoint, phasor, power

from .links import RawLink, port_numbers
from .options import PORT_ORDER, as_flags
from .profiles import guard_width, signed_profile, subcarrier_power, used_band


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
        return signed_profile(self.band)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Between the ports, summed over the band, [user, port, port]."""
        return (self.band @ adjoint(self.band)).sum(axis=1) / self.band[0, :, 0].size

    @cached_property
    def is_sampled_band(self) -> bool:
        """Whether this is a response with subcarriers close enough for its delays to be seen."""
        is_band = self.link.delays is None and self.link.options.content == "band"
        return is_band and self.band.shape[-1] >= 12 and bool(np.median(np.abs(_neighbours(self.band))) > 0.5)

    @property
    def tap_s(self) -> float:
        return 1 / (self.band.shape[-1] * self.link.spacing_hz)

    def hint(self, **placeholders: str) -> str:
        """These options as flags, with the file's own variables and units where they are known."""
        return as_flags({key: self.hints.get(key, value) for key, value in placeholders.items()})


def offset(sample: Sample) -> str | None:
    parts = np.stack([sample.stored.real, sample.stored.imag], axis=1).reshape(len(sample.stored), 2, -1)
    centres, above = np.median(parts, axis=2), (parts > 0).mean(axis=2)
    one_sided = ((above > 0.9) | ((parts < 0).mean(axis=2) > 0.9)).all(axis=1)
    # A line of sight at broadside is one-sided too, but its real and imaginary parts agree only by chance.
    agree = np.ptp(centres, axis=1) < (0.25 if len(parts) >= 8 else 0.03) * np.abs(centres).max(axis=1)
    if np.mean(one_sided & agree) <= 0.5:
        return None
    centre = np.median(centres) + sample.link.options.offset
    usual = 2.0 ** np.round(np.log2(abs(centre) or 1))
    centre = usual if abs(centre / usual - 1) < 0.03 else centre
    cause = "no value is negative" if parts.min() >= 0 else "the values are not centred on zero"
    return f"{cause}, as if zero were stored as another number; give --offset {centre:.6g}"


def real_gains(sample: Sample) -> str | None:
    if sample.link.delays is None or sample.link.values.variable.kind == "complex" or sample.stored.imag.any():
        return None
    gains = sample.stored.real[sample.stored != 0]
    in_db = np.mean(gains < 0) > 0.7 or np.median(gains) > 20
    units = {"gain_unit": "db" if in_db else "UNIT", f"{sample.link.name}_phases": "VARIABLE", "phase_unit": "UNIT"}
    return f"the gains are real and {'look like dB' if in_db else 'have no phases'}; give {sample.hint(**units)}"


def eigenvectors(sample: Sample) -> str | None:
    if not sample.link.values.has("subcarrier") or sample.link.options.content != "band" or sample.downlink:
        return None
    magnitudes = np.abs(sample.stored / max(1, np.abs(sample.stored).max()))
    # A flat channel at that scale has unit vectors too, but the same ones on every subcarrier.
    if np.allclose(np.square(magnitudes).sum(axis=2), 1, atol=1e-3) and magnitudes.std(axis=3).mean() > 1e-3:
        return "each subcarrier holds a vector of unit length, as a precoder does; give --content precoders"
    return None


def axes(sample: Sample) -> str | None:
    """Users are unrelated to each other, and a band changes more over its width than they do."""
    values, advice = sample.link.values, "--uplink-axes" if sample.downlink else "--axes"
    if values.has("delay") and sample.stored.shape[-1] >= 24 and sample.link.options.content == "band":
        powers = subcarrier_power(_unit(sample.stored))
        if np.median(np.abs(_neighbours(_unit(sample.stored)))) > 0.8 and np.quantile(powers, 0.25) > 0.3:
            return f"the delay axis is smooth and evenly filled, as subcarriers are; check {advice}"
    if len(sample.band) < 12 or sample.link.delays:
        return None
    flat, (taps, profile) = sample.band.reshape(len(sample.band), -1), sample.profile
    likeness = np.median((flat[1:] * flat[:-1].conj()).mean(axis=1).real)
    early, late = (profile[:, side].sum(axis=1).mean() for side in (taps < -2, taps > 2))
    if likeness > 0.75 and late < max(0.01, 3 * early):
        cause = "neighbouring users are nearly equal, as subcarriers or snapshots are, and the band shows no delays"
        return f"{cause}; check {advice}, as in {advice} subcarrier,time,rx,port for MATLAB's resource grid"
    return None


def paths(sample: Sample) -> str | None:
    """Neighbouring subcarriers are alike. White noise passes, since it is nothing else in disguise."""
    link, name, users, count = sample.link, sample.link.name, len(sample.band), sample.band.shape[-1]
    if not link.values.has("subcarrier") or link.options.content != "band":
        return None
    powers = power(sample.band).mean(axis=(1, 2), keepdims=True)
    chance = min(0.6, 0.1 + 1.5 / np.sqrt(users * (count - 1)))
    # Weak paths show best with all entries weighted alike, and taps with the weights of their powers.
    likenesses = _neighbours(sample.band / np.sqrt(np.maximum(powers, 1e-30))), _neighbours(sample.band)
    unrelated = (abs(each.mean()) < chance and np.median(np.abs(each)) < 0.4 + 1 / count for each in likenesses)
    is_comb = not (powers[..., ::2].any() and powers[..., 1::2].any())
    if is_comb or not any(unrelated):
        return None
    antennas = sample.band[0, ..., 0].size
    uneven = np.median(np.std(np.log(np.maximum(powers, 1e-3)), axis=-1)) > 0.3 + 1.5 / np.sqrt(antennas)
    steered = np.median(np.abs(_neighbours(sample.band.swapaxes(2, 3)))) > 0.2 + 2 / np.sqrt(antennas * count)
    if not (uneven or steered or f"{name}_delays" in sample.hints):
        return None
    flag, named = "--uplink-axes" if sample.downlink else "--axes", ",".join(axis.name for axis in link.values.axes)
    return (
        f"neighbouring entries are unrelated, as paths are; give {flag} {named.replace('subcarrier', 'path')}"
        f" {sample.hint(**{f'{name}_delays': 'VARIABLE'})}, or for taps call that axis delay"
    )


def fft_order(sample: Sample) -> str | None:
    """A band is smooth from end to end. Its only jump is from the last subcarrier round to the first."""
    link, (band, nulls), count = sample.link, used_band(sample.band), sample.band.shape[-1]
    if link.delays or link.options.content != "band":
        return None
    is_taps, powers = link.values.has("delay"), np.fft.fftshift(subcarrier_power(sample.band))
    place = count // 2 if min(guard_width(powers), guard_width(powers[::-1])) > 1 else None
    if is_taps and not link.fft_order:
        # The skirts of a baseband tap alternate in sign, however weak they are.
        signs = np.sign(_unit(sample.stored))
        if _neighbours(signs).real.mean() < -0.2 - 2.5 / np.sqrt(np.count_nonzero(signs.any(axis=(1, 2)))):
            place = count // 2
    if place is None and sample.is_sampled_band:
        # A common delay turns each subcarrier by the same angle, which is no jump.
        turn = phasor(np.angle(_neighbours(sample.band)))[:, None, None, None]
        steps = power(np.roll(sample.band, -1, -1) - turn * sample.band).mean(axis=(0, 1, 2))
        # The steps into and out of an empty subcarrier are left to the check for guards.
        empty = np.isin(np.arange(count), np.delete(np.arange(count)[band], nulls), invert=True)
        steps[empty | np.roll(empty, -1)] = np.median(steps)
        # A few taps smear a jump over several subcarriers.
        smear = int(np.ceil(3 * count / link.values.shape[4])) if is_taps else 0
        top = int(steps.argmax())
        others = np.roll(steps, -top)[smear + 1 : count - smear]
        stands_out = len(others) > count / 2 and steps[top] > max(1.5 * others.max(), others.mean() + 6 * others.std())
        in_middle = abs(top + 1 - count / 2) <= 1 + smear / 3
        if stands_out and steps[top] > 1e-6 and (in_middle or not (is_taps or top == count - 1)):
            place = count // 2 if in_middle else top + 1
    if place is None:
        return None
    if place != count // 2:
        return f"the band jumps at subcarrier {place} of {count}; save the subcarriers in ascending order"
    flag = "--uplink-fft-order" if sample.downlink else "--centered" if is_taps else "--fft-order"
    if link.fft_order:
        undo = f"give --no-{flag[2:]}" if sample.downlink else f"leave out {flag}"
        return f"the band jumps in its middle once reordered; {undo}"
    cause = "the taps are centred on the carrier" if is_taps else "the subcarriers are in FFT order"
    return f"the band jumps in its middle: {cause}; give {flag}"


def guards(sample: Sample) -> str | None:
    if sample.link.delays or sample.link.options.content != "band":
        return None
    imported = sample.band[..., : sample.width]
    (band, nulls), powers = used_band(imported), subcarrier_power(imported)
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
    if sample.is_sampled_band and mirrored and np.median(np.abs(_neighbours(sample.band))) > 0.7:
        return (
            f"each path has a twin at minus its delay, as in real data; check --axes, or give --{sample.link.name}-imag"
        )
    return None


def negative_delays(sample: Sample) -> str | None:
    """An uplink may well be early, so only a downlink is held to this."""
    if sample.downlink or not sample.is_sampled_band:
        return None
    taps, profile = sample.profile
    early, late = (profile[:, side].sum(axis=1).mean() for side in (taps < -2, taps > 2))
    # Echoes follow the strongest path. With the opposite sign they come before it.
    lag = (taps - taps[profile.argmax(axis=1), None] + len(taps) // 2) % len(taps) - len(taps) // 2
    before, after = ((profile * side).sum(axis=1).mean() for side in (lag < -2, lag > 2))
    if early <= max(0.02, 3 * late) or (sample.link.options.align_delays and before <= max(0.02, 2 * after)):
        return None
    if after > max(0.02, 2 * before):
        return "the paths arrive before zero delay; give --align-delays"
    undo = "leave out" if sample.link.conjugated else "give"
    return f"the paths arrive before zero delay; {undo} --conjugate, or if they are only early --align-delays"


def late(sample: Sample) -> str | None:
    """A UE synchronises to its first path, so a time of flight would count against every interpolator."""
    link, first_s = sample.link, np.median(sample.first_s)
    if sample.downlink or link.options.align_delays or not (link.delays or sample.is_sampled_band):
        return None
    if link.delays:
        # A few paths with random delays start late by about their own spread.
        taps, profile = sample.profile
        spread = np.sqrt(np.maximum(profile @ taps**2 - (profile @ taps) ** 2, 0))
        limit_s = max(_LATE_S, 2 * np.median(spread) * sample.tap_s)
    else:
        # The filter that makes baseband taps has a lag of its own.
        limit_s = _LATE_S + sample.tap_s * ((16 if link.options.centered else 2) if link.values.has("delay") else 0.5)
    if first_s > limit_s:
        return f"the first path typically arrives {1e9 * first_s:,.0f} ns late; give --align-delays" + (
            ", and for baseband taps --centered" if link.values.has("delay") and not link.fft_order else ""
        )
    return None


def port_order(sample: Sample) -> str | None:
    """In the right order, all neighbours along a row or a column of the panel differ by the same phase."""
    link, panel = sample.link, sample.link.options.panel
    if link.values.has("angle") or link.options.content == "precoders":
        return None
    stored_as = np.argsort(port_numbers(panel, link.port_order).ravel())

    def regularity(order: tuple[str, ...]) -> np.ndarray:
        ports, regular, total = stored_as[port_numbers(panel, order)], np.zeros(len(sample.band)), 1e-30
        for line in (np.moveaxis(ports, axis, 0) for axis in (1, 2) if ports.shape[axis] > 2):
            products = sample.covariance[:, line[1:].ravel(), line[:-1].ravel()]
            regular, total = regular + power(products.mean(axis=1)), total + power(products).mean(axis=1)
        return regular / total

    orders = {order: regularity(order) for order in (("column", "row", "pol"), *itertools.permutations(PORT_ORDER))}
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
    down, up = _directions(sample.downlink), _directions(sample)
    same, mirrored = (down * up.conj()).sum(axis=1).real, (down * up).sum(axis=1).real
    # Delays tell even where the array is not calibrated.
    alike, reverse = (np.diag(_delay_likeness(sample, mirror)) for mirror in (False, True))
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
    up = _directions(sample)
    likeness, chance = (_directions(sample.downlink) @ adjoint(up)).real, 3.8 / np.sqrt(max(1, up.shape[1]))
    # The uplinks of an uncalibrated array are like no downlink at all, which says nothing about whose they are.
    own, best, many = np.diag(likeness).mean(), likeness.max(axis=0).mean(), len(likeness) >= 24
    wins = max(_wins(likeness), _wins(_delay_likeness(sample, False)))
    if own < max(0.28, 0.45 * best * many) and best > max(chance, own + 0.33, 0.4 if many else 0.7) and wins < 0.66:
        return "the uplink seems to be of other users than the downlink; check --uplink and --uplink-axes"
    return None


def uplink_timing(sample: Sample) -> str | None:
    """Timing advance keeps the links within a few hundred ns of each other."""
    down = sample.downlink
    if not down or not all(each.link.delays or each.is_sampled_band for each in (down, sample)):
        return None
    gap_s, limit_s = np.median(sample.first_s - down.first_s), _LATE_S + max(sample.tap_s, down.tap_s)
    # A weak first path can fade on one link, so the strongest must have moved too.
    peaks_s = [each.profile[0][each.profile[1].argmax(axis=1)] * each.tap_s for each in (down, sample)]
    moved_s = np.sign(gap_s) * np.median(peaks_s[1] - peaks_s[0])
    if min(abs(gap_s), 1.5 * moved_s) > limit_s and not sample.link.options.align_uplink:
        side = "after" if gap_s > 0 else "before"
        return f"the uplink typically starts {1e9 * abs(gap_s):,.0f} ns {side} the downlink; give --align-uplink"
    return None


# In this order, since a fault of one kind can look like a later one.
_CHECKS: tuple[Callable[[Sample], str | None], ...] = (
    *(offset, real_gains, eigenvectors, axes, fft_order, paths, guards, real_parts, negative_delays, late, port_order),
    *(conjugated_uplink, other_users, uplink_timing),
)
CHECKS = {check.__name__.replace("_", "-"): check for check in _CHECKS}
# Frozen snapshots are looked for in all users, while they are screened.
ACCEPTABLE = (*CHECKS, "frozen")
_LATE_S = 400e-9


def run_checks(samples: list[Sample]) -> None:
    """Raises the first fault that the user has not accepted, taking the downlink first."""
    for sample, (name, check) in itertools.product(samples, CHECKS.items()):
        if name not in sample.link.options.accept and (fault := check(sample)):
            raise stop(name, f"{sample.link.values.label}: {fault}")


def stop(name: str, fault: str) -> CsiloopError:
    return CsiloopError(f"{fault} (if the data really is so: --accept {name})")


def _unit(values: np.ndarray) -> np.ndarray:
    return values / np.abs(values).max(axis=(1, 2, 3), keepdims=True)


def _neighbours(values: np.ndarray) -> np.ndarray:
    """The complex correlation of neighbours along the last axis: [user, a, b, n] -> [user]."""
    products = (values[..., 1:] * values[..., :-1].conj()).sum(axis=(1, 2, 3))
    return (
        products
        / np.maximum(power(values[..., 1:]).sum(axis=(1, 2, 3)) + power(values[..., :-1]).sum(axis=(1, 2, 3)), 1e-30)
        * 2
    )


def _exceeds(values: np.ndarray, limit: float) -> bool:
    """Whether the mean of the users' values is above `limit`, and most of them agree with its sign."""
    return bool(values.mean() > limit and np.mean(values > 0) > 0.6)


def _directions(sample: Sample) -> np.ndarray:
    """The covariance of ports up to three columns or rows apart, at unit norm, [user, pair].

    Over longer distances the two carriers would steer apart.
    """
    panel = sample.link.options.panel
    pol, column, row = np.indices((panel.polarizations, panel.columns, panel.rows)).reshape(3, -1, 1)
    near = (pol == pol.T) & (np.abs(column - column.T) <= 3) & (np.abs(row - row.T) <= 3)
    pairs = sample.covariance[:, np.triu(near, 1)]
    return pairs / np.maximum(np.linalg.norm(pairs, axis=1, keepdims=True), 1e-30)


def _delay_likeness(uplink: Sample, mirror: bool) -> np.ndarray:
    """How alike the links' delay profiles are at their best offset, up to 1: [downlink's user, uplink's user]."""
    assert uplink.downlink
    # The part of each profile's autocorrelation at the same distance in Hz is comparable.
    step = round(uplink.link.spacing_hz / uplink.downlink.link.spacing_hz)
    bands = uplink.downlink.band[..., ::step], uplink.band.conj() if mirror else uplink.band
    count = min(512, *(band.shape[-1] for band in bands))
    down, up = (np.fft.rfft(np.sqrt(signed_profile(band[..., :count])[1])).astype(np.complex64) for band in bands)
    return np.fft.irfft(down[:, None] * up.conj(), 4 * count).max(axis=-1) * 4


def _wins(likeness: np.ndarray) -> float:
    """How often a downlink is more like its own uplink than like another user's."""
    return float((np.diag(likeness)[:, None] > likeness).sum() / (likeness.size - len(likeness)))
