"""What the checks and their remedies measure on responses, which are [user, rx, port, subcarrier]."""

import numpy as np

from csiloop.components import Panel
from csiloop.components.core.arrays import phasor, power

from ..responses import delay_profile

_OVERSAMPLING = 8


def neighbour_correlation(values: np.ndarray) -> np.ndarray:
    """The complex correlation of neighbours along the last axis: [user, a, b, n] -> [user]."""
    first, second = values[..., :-1], values[..., 1:]
    energy = (np.vecdot(first, first) + np.vecdot(second, second)).real.sum(axis=(1, 2)) / 2
    return np.vecdot(first, second).sum(axis=(1, 2)) / np.maximum(energy, 1e-30)


def subcarrier_power(response: np.ndarray) -> np.ndarray:
    """The mean power of each subcarrier, with all users weighted alike, [subcarrier]."""
    powers = power(response).mean(axis=(1, 2), dtype=float)
    return (powers / np.maximum(powers.mean(axis=1, keepdims=True), 1e-300)).mean(axis=0)


def used_band(response: np.ndarray) -> tuple[slice, np.ndarray]:
    """The subcarriers between the empty guards, and where in that band the carrier's own was left empty, if it was."""
    powers = subcarrier_power(response)
    band = slice(guard_width(powers), len(powers) - guard_width(powers[::-1]))
    inside = powers[band]
    middle = range(max(1, len(inside) // 2 - 1), min(len(inside) - 1, len(inside) // 2 + 2))
    # With few users a fade can be as deep as a null in noise.
    depth = 0.2 if len(response) >= 8 and len(inside) >= 48 else 1e-6
    return band, np.array([k for k in middle if inside[k] < depth * min(inside[k - 1], inside[k + 1])], int)


def guard_width(powers: np.ndarray) -> int:
    """How many of the first subcarriers hold nothing, or only noise. Unlike a fade, a guard ends in a step."""
    width = int(np.argmax(powers > 1e-9 * powers.max()))
    if width or len(powers) < 48:
        return width
    steps = np.lib.stride_tricks.sliding_window_view(powers, 8).min(axis=1)[1:] / np.maximum.accumulate(powers)[:-8]
    width = int(steps.argmax()) + 1
    after = powers[width : width + 8]
    return width if steps.max() > 2.5 and after.max() < 1.7 * after.min() else 0


def jump(response: np.ndarray, smear: int) -> int | None:
    """The subcarrier before which the band has its one jump, give or take `smear`. In ascending order that is 0."""
    count, (band, nulls) = response.shape[-1], used_band(response)
    # A common delay turns each subcarrier by the same angle, which is no jump. Nor is the step to an empty one.
    turn = phasor(np.angle(neighbour_correlation(response)))[:, None, None, None]
    steps = power(response - turn * np.roll(response, 1, -1)).mean(axis=(0, 1, 2))
    empty = ~np.isin(np.arange(count), np.delete(np.arange(count)[band], nulls))
    steps[empty | np.roll(empty, 1)] = np.median(steps)
    top = int(steps.argmax())
    others = np.roll(steps, -top)[smear + 1 : count - smear]
    if len(others) > count / 2 and steps[top] > max(1e-6, 1.5 * others.max(), others.mean() + 6 * others.std()):
        return top
    return None


def signed_profile(response: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tap numbers from the most negative up, [tap], and each user's share of power above the noise, [user, tap]."""
    profile = np.fft.fftshift(delay_profile(_some_ports(response)), -1)
    floor = np.minimum(3 * np.quantile(profile, 0.25, axis=1), 0.5 * profile.max(axis=1))
    profile = np.maximum(profile - floor[:, None], 0)
    taps = np.arange(profile.shape[1]) - profile.shape[1] // 2
    return taps, profile / np.maximum(profile.sum(axis=1, keepdims=True), 1e-300)


def first_arrival_s(response: np.ndarray, spacing_hz: float) -> np.ndarray:
    """The delay of each user's first path that is within 20 dB of its strongest and above the noise, [user]."""
    count, window = response.shape[-1], np.hanning(response.shape[-1] + 2)[1:-1].astype(np.float32)
    # Sampling twice per tap determines the profile, so it is interpolated after the antennas are summed.
    profile = power(np.fft.ifft(_some_ports(response) * window, 2 * count)).sum(axis=(1, 2))
    points = _OVERSAMPLING * count
    profile = np.fft.irfft(np.fft.rfft(profile), points)
    # Delays repeat every 1 / spacing. Look back a third of that from the strongest path.
    strongest = (profile.argmax(axis=1) + points // 3) % points - points // 3
    places = strongest[:, None] + np.arange(-(points // 3), 2)
    before, peak = np.take_along_axis(profile, places % points, axis=1), profile.max(axis=1, keepdims=True)
    antennas = _some_ports(response)[0, ..., 0].size
    noise = np.quantile(profile, 0.25, axis=1, keepdims=True) * (2 + 40 / antennas)
    is_peak = (before[:, :-1] >= before[:, 1:]) & (before[:, :-1] >= np.clip(noise, 0.01 * peak, 0.25 * peak))
    first = is_peak.argmax(axis=1)[:, None]
    # Close paths merge into one peak, so the foot of its rising edge tells more than its top.
    height = np.take_along_axis(before, first, axis=1)
    foot = np.clip(noise / np.maximum(height, 1e-30), 0.02, 0.5)
    low = (before < foot * height) & (np.arange(before.shape[1]) < first)
    edge = np.where(low, places, places[:, :1]).max(axis=1) + 0.5
    # The window reaches that level this many taps before a lone path.
    lead = np.linspace(1.9, 0.1, 20)
    lead = np.interp(foot[:, 0], (np.sinc(lead) / (1 - lead**2)) ** 2, lead)
    return (edge / _OVERSAMPLING + lead) / (count * spacing_hz)


def delay_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How alike two responses' delay profiles are at their best offset, up to 1: [first's user, second's user]."""
    count = min(512, first.shape[-1], second.shape[-1])
    one, other = (np.fft.rfft(np.sqrt(signed_profile(each[..., :count])[1], dtype="f")) for each in (first, second))
    return np.fft.irfft(one[:, None] * other.conj(), 4 * count).max(axis=-1) * 4


def directions(covariance: np.ndarray, panel: Panel) -> np.ndarray:
    """The covariances of nearby ports, at unit norm: [user, port, port] -> [user, pair].

    Only ports up to three columns or rows apart count, since over longer distances the two carriers steer apart.
    """
    pol, column, row = np.indices((panel.polarizations, panel.columns, panel.rows)).reshape(3, -1, 1)
    pairs = covariance[:, np.triu((pol == pol.T) & (np.abs(column - column.T) <= 3) & (np.abs(row - row.T) <= 3), 1)]
    return pairs / np.maximum(np.linalg.norm(pairs, axis=1, keepdims=True), 1e-30)


def regularity(covariance: np.ndarray, ports: np.ndarray) -> np.ndarray:
    """How nearly all neighbours on a panel of `ports` [pol, column, row] have the same covariance, up to 1, [user]."""
    regular, total = np.zeros(len(covariance)), np.full(len(covariance), 1e-30)
    for line in (np.moveaxis(ports, axis, 0) for axis in (1, 2) if ports.shape[axis] > 2):
        products = covariance[:, line[1:].ravel(), line[:-1].ravel()]
        regular, total = regular + power(products.mean(axis=1)), total + power(products).mean(axis=1)
    return regular / total


def _some_ports(response: np.ndarray) -> np.ndarray:
    """About 16 antenna pairs, which show a delay profile as well as all do."""
    return response[:, :, :: max(1, response.shape[1] * response.shape[2] // 16) | 1]
