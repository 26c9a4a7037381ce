"""Burg's lattice filter for many short time series, each of which borrows from others of like power.

Cells are fitted in groups, which share a prior and fill the processor's vector lanes. Within a group, complex values
are held as float32 [..., real or imaginary, lane]. Plain loops keep Numba's compilation to a few seconds.
"""

import numpy as np

from ..core import flops
from ..core.compiled import compiled

_GROUP = 64
# Neighbours on an oversampled grid are alike, so a group holds one independent cell for this many.
_ALIKE = 4

_kernel = compiled(fastmath=True, error_model="numpy")


@_kernel
def extrapolate(
    series: np.ndarray, cells: np.ndarray, noise_var: float, order: int, first: int, out: np.ndarray
) -> None:
    """Writes the noise-free values of `cells` into `out` [time, stream, cell], from the time `first` on.

    `series` is complex64 [age, stream, cell], and its newest value, the first, is at time 0. The streams of a cell
    share one filter of `order` stages, and order 0 holds the newest value. `cells` lists indices in order of power.
    """
    ages, streams, _ = series.shape
    forward = np.empty((ages, streams, 2, _GROUP), np.float32)
    backward = np.empty((ages, streams, 2, _GROUP), np.float32)
    reflections = np.empty((order, 2, _GROUP), np.float32)
    error_var = np.empty((order + 1, _GROUP), np.float32)
    for start in range(0, len(cells), _GROUP):
        used = min(_GROUP, len(cells) - start)
        for age in range(ages):
            for stream in range(streams):
                for lane in range(_GROUP):
                    value = series[age, stream, cells[start + min(lane, used - 1)]]
                    forward[age, stream, 0, lane] = backward[age, stream, 0, lane] = value.real
                    forward[age, stream, 1, lane] = backward[age, stream, 1, lane] = value.imag
        _fit(forward, backward, used, reflections, error_var)
        for time in range(min(first, 1), first + len(out)):
            predicted, age = time > 0 and order > 0, min(max(-time, 0), ages - 1)
            if predicted:
                _advance(reflections, backward)
            for stream in range(streams if time >= first else 0):
                for lane in range(used):
                    cell = cells[start + lane]
                    if predicted:
                        later = complex(backward[0, stream, 0, lane], backward[0, stream, 1, lane])
                        out[time - first, stream, cell] = later
                    else:
                        # A Kalman filter takes this share of a value's prediction error for noise.
                        share = min(1.0, noise_var / (error_var[min(order, ages - 1 - age), lane] + 1e-30))
                        error = complex(forward[age, stream, 0, lane], forward[age, stream, 1, lane])
                        out[time - first, stream, cell] = series[age, stream, cell] - share * error


def lattice_flops(ages: int, order: int, periods: int) -> float:
    """The real operations for one stream of one cell: the fit, and the run through `periods` future times."""
    pairs = order * (ages - (order + 1) / 2)
    return 2 * flops.MULTIPLY_ADD * (2 * pairs + order * periods) + 2 * flops.POWER * ages


@_kernel
def _fit(forward: np.ndarray, backward: np.ndarray, used: int, reflections: np.ndarray, error_var: np.ndarray) -> None:
    """Burg's recursion, which fills in `reflections` [stage, 2, lane] and the `error_var` [order, lane] of each order.

    `forward` and `backward` [age, stream, 2, lane] start as the series. `forward` ends as each value's prediction
    error, and `backward[stage]` as that stage's backward error at the newest time, which is the lattice's memory.
    """
    ages, streams = forward.shape[:2]
    energy, cross = np.zeros(_GROUP, np.float32), np.empty((2, _GROUP), np.float32)
    for age in range(ages):
        for stream in range(streams):
            for lane in range(_GROUP):
                real, imag = forward[age, stream, 0, lane], forward[age, stream, 1, lane]
                energy[lane] += real * real + imag * imag
    for lane in range(_GROUP):
        error_var[0, lane] = energy[lane] / (ages * streams)
    for stage in range(len(reflections)):
        pairs, k = ages - 1 - stage, reflections[stage]
        samples = pairs * streams
        for lane in range(_GROUP):
            energy[lane] = cross[0, lane] = cross[1, lane] = 0
        for age in range(pairs):
            for stream in range(streams):
                f, b = forward[age, stream], backward[age + stage + 1, stream]
                for lane in range(_GROUP):
                    fr, fi, br, bi = f[0, lane], f[1, lane], b[0, lane], b[1, lane]
                    energy[lane] += fr * fr + fi * fi + br * br + bi * bi
                    cross[0, lane] += fr * br + fi * bi
                    cross[1, lane] += fi * br - fr * bi
        for lane in range(_GROUP):
            # The floor ends the fit once only rounding errors are left.
            scale = 2 / (energy[lane] + 1e-8 * samples * error_var[0, lane] + 1e-30)
            k[0, lane], k[1, lane] = cross[0, lane] * scale, cross[1, lane] * scale
        _shrink(k, used, samples)
        for lane in range(_GROUP):
            kr, ki = k[0, lane], k[1, lane]
            left = (1 + kr * kr + ki * ki) * energy[lane] / 2 - 2 * (kr * cross[0, lane] + ki * cross[1, lane])
            error_var[stage + 1, lane] = left / samples if left > 0 else 0
        for age in range(pairs):
            for stream in range(streams):
                f, b = forward[age, stream], backward[age + stage + 1, stream]
                for lane in range(_GROUP):
                    fr, fi, br, bi, kr, ki = f[0, lane], f[1, lane], b[0, lane], b[1, lane], k[0, lane], k[1, lane]
                    f[0, lane], f[1, lane] = fr - kr * br + ki * bi, fi - kr * bi - ki * br
                    b[0, lane], b[1, lane] = br - kr * fr - ki * fi, bi - kr * fi + ki * fr


@_kernel
def _shrink(k: np.ndarray, used: int, samples: int) -> None:
    """Moves each reflection coefficient towards the group's mean, as far as their spread is mere sampling error.

    This is James and Stein's estimator. The mean in turn moves towards 0, as far as it could be chance.
    """
    mean_real, mean_imag, power = 0.0, 0.0, 0.0
    for lane in range(used):
        mean_real += k[0, lane] / used
        mean_imag += k[1, lane] / used
        power += (k[0, lane] * k[0, lane] + k[1, lane] * k[1, lane]) / used
    mean_power = mean_real * mean_real + mean_imag * mean_imag
    spread = max(power - mean_power, 0.0)
    kept = max(0.0, 1 - _ALIKE * spread / used / (mean_power + 1e-20))
    # A coefficient's sampling variance is (1 − |k|²) / samples, and a little less for a fit in both directions.
    unit_error = 0.8 / samples
    mean_error = unit_error * max(1 - power, 0.0)
    true_spread = max(spread - mean_error, 0.025 * mean_error) + 1e-20
    for lane in range(_GROUP):
        error = unit_error * max(1.0 - k[0, lane] * k[0, lane] - k[1, lane] * k[1, lane], 0.0)
        trust = true_spread / (true_spread + error)
        k[0, lane] = trust * k[0, lane] + (1 - trust) * kept * mean_real
        k[1, lane] = trust * k[1, lane] + (1 - trust) * kept * mean_imag


@_kernel
def _advance(reflections: np.ndarray, memory: np.ndarray) -> None:
    """Runs the lattice one period on with no input. `memory[0]` is then the new value."""
    value = np.empty((2, _GROUP), np.float32)
    for stream in range(memory.shape[1]):
        for lane in range(_GROUP):
            value[0, lane] = value[1, lane] = 0
        for stage in range(len(reflections) - 1, -1, -1):
            k, old, new = reflections[stage], memory[stage, stream], memory[stage + 1, stream]
            for lane in range(_GROUP):
                kr, ki, br, bi = k[0, lane], k[1, lane], old[0, lane], old[1, lane]
                fr, fi = value[0, lane] + kr * br - ki * bi, value[1, lane] + kr * bi + ki * br
                value[0, lane], value[1, lane] = fr, fi
                new[0, lane], new[1, lane] = br - kr * fr - ki * fi, bi - kr * fi + ki * fr
        for lane in range(_GROUP):
            memory[0, stream, 0, lane], memory[0, stream, 1, lane] = value[0, lane], value[1, lane]
