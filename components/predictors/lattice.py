"""Burg's lattice filter for many short time series, each of which borrows from others of like power."""

import numpy as np

from ..core.compiled import compiled

# Cells are fitted this many at a time. They share a prior, and fill the processor's vector lanes.
GROUP = 64


@compiled(fastmath=True, error_model="numpy")
def extrapolate(
    series: np.ndarray, cells: np.ndarray, noise_var: float, order: int, first: int, out: np.ndarray
) -> None:
    """Writes the noise-free values of `cells`, from time `first` on, into `out` [time, stream, cell].

    `series` is complex64 [age, stream, cell], newest first, and the newest is at time 0. The streams of a cell share a
    filter of `order` stages. `cells` are indices in order of power.
    """
    ages, streams, _ = series.shape
    forward = np.zeros((ages * streams, 2, GROUP), np.float32)
    backward = np.empty_like(forward)
    reflections = np.empty((order, 2, GROUP), np.float32)
    memory = np.zeros((order + 1, streams, 2, GROUP), np.float32)
    noise_share = np.empty((ages, GROUP), np.float32)
    for start in range(0, len(cells), GROUP):
        group = cells[start : start + GROUP]
        forward[:] = 0
        for age in range(ages):
            for stream in range(streams):
                for lane, cell in enumerate(group):
                    value = series[age, stream, cell]
                    forward[age * streams + stream, 0, lane] = value.real
                    forward[age * streams + stream, 1, lane] = value.imag
        _copy(forward, backward)
        _fit(forward, backward, len(group), noise_var, reflections, memory, noise_share)
        for time in range(first, min(first + len(out), 1) if order else first + len(out)):
            age = min(max(-time, 0), ages - 1)
            for stream in range(streams):
                error = forward[age * streams + stream]
                for lane, cell in enumerate(group):
                    noise = noise_share[age, lane] * complex(error[0, lane], error[1, lane])
                    out[time - first, stream, cell] = series[age, stream, cell] - noise
        for time in range(1, first + len(out) if order else 0):
            _advance(reflections, memory)
            if time >= first:
                for stream in range(streams):
                    for lane, cell in enumerate(group):
                        out[time - first, stream, cell] = complex(
                            memory[0, stream, 0, lane], memory[0, stream, 1, lane]
                        )


@compiled(fastmath=True, error_model="numpy")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    source, target = source.ravel(), target.ravel()
    for index in range(len(source)):
        target[index] = source[index]


@compiled(fastmath=True, error_model="numpy")
def _fit(
    forward: np.ndarray,
    backward: np.ndarray,
    used: int,
    noise_var: float,
    reflections: np.ndarray,
    memory: np.ndarray,
    noise_share: np.ndarray,
) -> None:
    """Burg's recursion, which turns the series in `forward` and `backward` into their prediction errors.

    Both are [age·stream, real or imaginary, lane], with `used` lanes in use. It fills in the `reflections`, the
    lattice's `memory` at the newest time, and the `noise_share` of each age's error.
    """
    streams, lanes = memory.shape[1], forward.shape[2]
    energy, real, imag = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
    variance = np.zeros(lanes, np.float32)
    for row in range(len(forward)):
        for lane in range(lanes):
            variance[lane] += forward[row, 0, lane] ** 2 + forward[row, 1, lane] ** 2
    variance /= np.float32(len(forward))
    floor = np.float32(1e-9) * variance + np.float32(1e-20)
    for stage in range(len(reflections) + 1):
        rows = len(forward) - (stage + 1) * streams
        for age in range(rows // streams + 1 if stage == len(reflections) else 0):
            for lane in range(lanes):
                noise_share[age, lane] = min(1, noise_var / (variance[lane] + 1e-30))
        for lane in range(lanes):
            noise_share[rows // streams, lane] = min(1, noise_var / (variance[lane] + 1e-30))
        if stage == len(reflections):
            break
        _copy(backward[stage * streams : (stage + 1) * streams], memory[stage])
        # Backward errors move one age down at each stage, so that both arrays are updated in place.
        older = backward[(stage + 1) * streams :]
        energy[:], real[:], imag[:] = 0, 0, 0
        for row in range(rows):
            for lane in range(lanes):
                fr, fi, br, bi = forward[row, 0, lane], forward[row, 1, lane], older[row, 0, lane], older[row, 1, lane]
                energy[lane] += fr * fr + fi * fi + br * br + bi * bi
                real[lane] += fr * br + fi * bi
                imag[lane] += fi * br - fr * bi
        k = reflections[stage]
        for lane in range(lanes):
            scale = np.float32(1) / (np.float32(0.5) * energy[lane] + np.float32(rows) * floor[lane])
            k[0, lane], k[1, lane] = real[lane] * scale, imag[lane] * scale
        _shrink(k, used, rows)
        for lane in range(lanes):
            kr, ki = k[0, lane], k[1, lane]
            left = (1 + kr * kr + ki * ki) * energy[lane] / 2 - 2 * (kr * real[lane] + ki * imag[lane])
            variance[lane] = max(left, 0) / rows
        for row in range(rows):
            for lane in range(lanes):
                fr, fi, br, bi = forward[row, 0, lane], forward[row, 1, lane], older[row, 0, lane], older[row, 1, lane]
                kr, ki = k[0, lane], k[1, lane]
                forward[row, 0, lane], forward[row, 1, lane] = fr - kr * br + ki * bi, fi - kr * bi - ki * br
                older[row, 0, lane], older[row, 1, lane] = br - kr * fr - ki * fi, bi - kr * fi + ki * fr


@compiled(fastmath=True, error_model="numpy")
def _shrink(k: np.ndarray, used: int, samples: int) -> None:
    """Moves each reflection coefficient towards the group's mean, as far as their spread is mere sampling error."""
    mean_real, mean_imag, power = 0.0, 0.0, 0.0
    for lane in range(used):
        mean_real += k[0, lane] / used
        mean_imag += k[1, lane] / used
        power += (k[0, lane] ** 2 + k[1, lane] ** 2) / used
    mean_power = mean_real**2 + mean_imag**2
    spread = max(power - mean_power, 0)
    error = max(1 - power, 0) / (samples)
    true_spread = max(spread - error, 0.25 * error * 0.1) + 1e-20
    keep = max(0.0, 1 - 4 * spread / used / (mean_power + 1e-20))
    for lane in range(used):
        own_error = max(1 - k[0, lane] ** 2 - k[1, lane] ** 2, 0) / (samples)
        trust = true_spread / (true_spread + own_error)
        k[0, lane] = trust * k[0, lane] + (1 - trust) * keep * mean_real
        k[1, lane] = trust * k[1, lane] + (1 - trust) * keep * mean_imag


@compiled(fastmath=True, error_model="numpy")
def _advance(reflections: np.ndarray, memory: np.ndarray) -> None:
    """Runs the lattice one period on with no input. `memory[0]` is then the new value."""
    order, _, lanes = reflections.shape
    value = np.empty((2, lanes), np.float32)
    for stream in range(memory.shape[1]):
        value[:] = 0
        for stage in range(order - 1, -1, -1):
            k, old, new = reflections[stage], memory[stage, stream], memory[stage + 1, stream]
            for lane in range(lanes):
                kr, ki, br, bi = k[0, lane], k[1, lane], old[0, lane], old[1, lane]
                fr, fi = value[0, lane] + kr * br - ki * bi, value[1, lane] + kr * bi + ki * br
                value[0, lane], value[1, lane] = fr, fi
                new[0, lane], new[1, lane] = br - kr * fr - ki * fi, bi - kr * fi + ki * fr
        _copy(value, memory[0, stream])
