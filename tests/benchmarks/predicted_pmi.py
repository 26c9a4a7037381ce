"""Which settings of Release 18's predicted PMI serve a window of time best, for its bits.

    python tests/benchmarks/predicted_pmi.py

Users are UMa at 30 km/h, and the prediction is perfect: the codec gets the eigenvectors of the true channel in the
middle of each interval. The score is the SGCS at rank 1 against the eigenvectors of 2 RB in every millisecond.
"""

import functools

import numpy as np
from codebooks import PANEL, moving_channels, round_trip

from csiloop.components import make_codec
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import subband_precoders

WINDOWS_MS = 5, 10
# (combination, intervals, R), in groups of about equal bits.
SETTINGS = [
    (1, 2, 1),
    (1, 8, 1),
    (3, 1, 2),
    (5, 1, 2),
    (2, 2, 2),
    (2, 8, 2),
    (7, 1, 2),
    (5, 2, 2),
    (5, 8, 2),
    (7, 2, 2),
]


@functools.cache
def eigenvectors(millisecond, subbands):
    channel = moving_channels(PANEL.ports, max(WINDOWS_MS), 1)[:, millisecond]
    return subband_precoders(channel, np.arange(52) * subbands // 52)


def main():
    print("combination  intervals  R  longest", *(f"{window:9} ms" for window in WINDOWS_MS))
    for combination, intervals, split in SETTINGS:
        options = {"combination": combination, "intervals": intervals, "precoders_per_subband": split}
        codec, scores = make_codec("etype2-doppler", PANEL, 13 * split, **options), []
        for window in WINDOWS_MS:
            middles = [int((interval + 0.5) * window / intervals) for interval in range(intervals)]
            held = round_trip(codec, np.concatenate([eigenvectors(ms, 13 * split) for ms in middles], axis=-1))
            held = np.split(np.repeat(held, 2 // split, axis=-1), intervals, axis=-1)
            in_use = [held[int((ms + 0.5) * intervals / window)] for ms in range(window)]
            scores.append(np.mean([sgcs(w, eigenvectors(ms, 26)) for ms, w in enumerate(in_use)]))
        print(f"{combination:11}{intervals:11}{split:3}{codec.num_bits:9}", *(f"{score:12.3f}" for score in scores))


if __name__ == "__main__":
    main()
