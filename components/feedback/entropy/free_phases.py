"""The phase of a precoder in each subband is free. These choose it, and measure an error that ignores it."""

import numpy as np

from ...core import vectors as v
from ...core.compiled import exact, exact_part
from ...core.vectors import WIDTH


@exact
def sharpen(beams: np.ndarray, step: np.ndarray, to_taps: np.ndarray, from_taps: np.ndarray, rounds: int) -> None:
    """Turns `beams` [batch, frame, layer, beam, subband] so that their power gathers in the taps above `step` [batch].

    `to_taps` and `from_taps` are the matrices of those transforms.
    """
    taps, guide = np.empty_like(beams[0, 0, 0]), np.empty_like(beams[0, 0, 0])
    for report, frame, layer in np.ndindex(beams.shape[:3]):
        for _ in range(rounds):
            _transform(beams[report, frame, layer], to_taps, taps, step[report] * step[report])
            _transform(taps, from_taps, guide, np.float32(0))
            _turn_towards(beams[report, frame, layer], guide)


@exact
def start_from_strongest(beams: np.ndarray) -> None:
    """Turns `beams` [batch, frame, layer, beam, subband] so that each layer's strongest beam is real."""
    guide, subbands = np.zeros_like(beams[0, 0, 0]), beams.shape[-1]
    for at in np.ndindex(beams.shape[:3]):
        most, strongest = 0.0, 0
        for beam in range(len(guide)):
            strength = v.filled(0)
            for start in range(0, subbands, WIDTH):
                strength += v.power(v.load(beams[at][beam], start, subbands))
            if v.dot(strength, 1) > most:
                most, strongest = v.dot(strength, 1), beam
        guide[strongest] = 1
        _turn_towards(beams[at], guide)
        guide[strongest] = 0


@exact
def turn_towards(beams: np.ndarray, guide: np.ndarray) -> None:
    """Turns `beams` [batch, frame, layer, beam, subband] as near to `guide` as they come."""
    for at in np.ndindex(beams.shape[:3]):
        _turn_towards(beams[at], guide[at])


@exact_part
def sgcs_loss(
    values: np.ndarray, order: np.ndarray, from_taps: np.ndarray, beams: np.ndarray, decoded: np.ndarray
) -> float:
    """1 − SGCS of `beams` [layer, beam, subband], if the scan `order` holds these `values`.

    The beams have unit mean power. `decoded` is room for one vector for each layer and beam.
    """
    layers, count, subbands = beams.shape
    total = 0.0
    for start in range(0, subbands, WIDTH):
        for row in range(len(decoded)):
            v.store(decoded[row], 0, v.filled(0j))
        for position in range(len(values)):
            if values[position]:
                row, tap = divmod(order[position], subbands)
                v.store(
                    decoded[row],
                    0,
                    v.load(decoded[row], 0) + values[position] * v.load(from_taps[tap], start, subbands),
                )
        for layer in range(layers):
            inner, norm = v.filled(0j), v.filled(0)
            for beam in range(count):
                held = v.load(decoded[layer * count + beam], 0)
                inner += v.conj(held) * v.load(beams[layer, beam], start, subbands)
                norm += v.power(held)
            total += v.dot(v.power(inner) / (norm * count + 1e-9), 1)
    return 1 - total / (layers * subbands)


@exact_part
def _transform(rows: np.ndarray, matrix: np.ndarray, outputs: np.ndarray, floor: float) -> None:
    """`rows` times a square `matrix`, with the entries shrunk whose power is not far above a `floor`."""
    size = len(matrix)
    for start in range(0, size, WIDTH):
        # Two rows at a time share the reading of the matrix. Of an odd number, the last is done twice.
        for row in range(0, len(rows), 2):
            other, first, second = min(row + 1, len(rows) - 1), v.filled(0j), v.filled(0j)
            for index in range(size):
                line = v.load(matrix[index], start, size)
                first, second = first + rows[row, index] * line, second + rows[other, index] * line
            if floor:
                first, second = first * _share(v.power(first), floor), second * _share(v.power(second), floor)
            v.store(outputs[row], start, first, size)
            v.store(outputs[other], start, second, size)


@exact_part
def _share(power: v.Vector, floor: float) -> v.Vector:
    return power / (power + floor)


@exact_part
def _turn_towards(beams: np.ndarray, guide: np.ndarray) -> None:
    subbands = beams.shape[1]
    for start in range(0, subbands, WIDTH):
        inner = v.filled(1e-18 + 0j)
        for beam in range(len(beams)):
            inner += v.conj(v.load(beams[beam], start, subbands)) * v.load(guide[beam], start, subbands)
        turn = inner / v.sqrt(v.power(inner))
        # Storing a row and then loading the next from the same cache line would stall, so the loads run ahead.
        row = v.load(beams[0], start, subbands)
        for beam in range(len(beams)):
            turned, row = row * turn, v.load(beams[min(beam + 1, len(beams) - 1)], start, subbands)
            v.store(beams[beam], start, turned, subbands)
