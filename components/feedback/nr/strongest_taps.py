"""Which taps an enhanced Type II report keeps, in Numba. Innermost loops run over layers and candidates."""

import numpy as np

from ...core.compiled import compiled


@compiled()
def keep_strongest(
    taps: np.ndarray, windows: np.ndarray, delay_count: int, layer_limit: int, total_limit: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sets to zero the `taps` [row, delay, layer, candidate] that the limits leave no room for.

    Returns each delay's merit [delay, layer · candidate], the flattened [row, delay] position of each layer's
    strongest tap [layer · candidate], and the row of `windows` that all layers share [candidate].
    """
    rows, subbands, rank, candidates = taps.shape
    lanes = rank * candidates
    flat = taps.reshape(rows, subbands, lanes)
    energy, merit = np.empty(flat.shape, np.float32), np.zeros((subbands, lanes), np.float32)
    top, strongest = np.zeros(lanes, np.float32), np.zeros(lanes, np.int32)
    for row in range(rows):
        for delay in range(subbands):
            for lane in range(lanes):
                tap = flat[row, delay, lane]
                energy[row, delay, lane] = tap.real * tap.real + tap.imag * tap.imag
                merit[delay, lane] += energy[row, delay, lane]
            for lane in range(lanes):
                is_higher = energy[row, delay, lane] > top[lane]
                strongest[lane] = row * subbands + delay if is_higher else strongest[lane]
                top[lane] = energy[row, delay, lane] if is_higher else top[lane]
    window = _apply_windows(merit, strongest, windows, candidates)
    # Every layer keeps its strongest tap, however weak beside other layers'.
    for lane in range(lanes):
        row, delay = divmod(strongest[lane], subbands)
        merit[delay, lane] = energy[row, delay, lane] = np.inf

    weakest_merit = _largest_dropped(merit, delay_count)
    cells = np.zeros((delay_count * rows, lanes), np.float32)
    for lane in range(lanes):
        filled = 0
        for delay in range(subbands):
            if merit[delay, lane] > weakest_merit[lane]:
                for row in range(rows):
                    cells[filled + row, lane] = energy[row, delay, lane]
                filled += rows
    floor = _largest_dropped(cells, layer_limit)
    if rank * layer_limit > total_limit:
        for cell in range(len(cells)):
            for lane in range(lanes):
                cells[cell, lane] *= np.float32(cells[cell, lane] > floor[lane])
        shared = _largest_dropped(cells.reshape(len(cells) * rank, candidates), total_limit)
        for lane in range(lanes):
            floor[lane] = max(floor[lane], shared[lane % candidates])
    for row in range(rows):
        for delay in range(subbands):
            for lane in range(lanes):
                is_kept = (energy[row, delay, lane] > floor[lane]) & (merit[delay, lane] > weakest_merit[lane])
                flat[row, delay, lane] *= np.float32(is_kept)
    return merit, strongest, window


@compiled()
def _apply_windows(merit: np.ndarray, strongest: np.ndarray, windows: np.ndarray, candidates: int) -> np.ndarray:
    """Each candidate's window that holds the most, about each layer's strongest delay. Other delays get merit −1."""
    subbands, lanes = merit.shape
    chosen, about_peak = np.zeros(candidates, np.int64), np.zeros(subbands, np.float32)
    for candidate in range(candidates if len(windows) else 0):
        for delay in range(subbands):
            about_peak[delay] = 0
            for lane in range(candidate, lanes, candidates):
                about_peak[delay] += merit[(delay + strongest[lane]) % subbands, lane]
        most = 0.0
        for window in range(len(windows)):
            held = 0.0
            for delay in range(subbands):
                held += windows[window, delay] * about_peak[delay]
            # Near ties go to the first, as in `first_best`.
            if held > most * (1 + 1e-5):
                most, chosen[candidate] = held, window
        for delay in range(subbands):
            for lane in range(candidate, 0 if windows[chosen[candidate], delay] else lanes, candidates):
                merit[(delay + strongest[lane]) % subbands, lane] = -1
    return chosen


@compiled()
def _largest_dropped(values: np.ndarray, kept: int) -> np.ndarray:
    """The lowest threshold, 0 or more, that at most `kept` of the `values` [value, lane] exceed in each lane.

    Positive floats sort as their bits do, so it is found bit by bit, in all lanes at once.
    """
    words, lanes = values.view(np.int32), values.shape[1]
    threshold, trial, count = np.zeros(lanes, np.int32), np.zeros(lanes, np.int32), np.zeros(lanes, np.int32)
    for bit in range(30, -1, -1):
        for lane in range(lanes):
            trial[lane], count[lane] = threshold[lane] | 1 << bit, 0
        for index in range(len(words)):
            for lane in range(lanes):
                count[lane] += words[index, lane] >= trial[lane]
        for lane in range(lanes):
            threshold[lane] = trial[lane] if count[lane] > kept else threshold[lane]
    return threshold.view(np.float32)
