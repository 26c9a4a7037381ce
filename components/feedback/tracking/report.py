"""The layout of a report: a restart flag, the new atoms, the step, the error that is left, and the points."""

from typing import NamedTuple

import numpy as np

from ..bits import pack, unpack
from ..entropy.arithmetic_coder import LEFT, UNKNOWN, reader, writer
from ..entropy.quantizer import BIT, tables
from ..quantizers import decode_gain, encode_gain
from . import atoms
from .choices import bell, choice
from .exact import eighth_octaves, log2
from .forecast import Seen, advance, newcomer_features, run
from .model import Model, Track
from .points import LAW, code_points
from .position_prior import code_position

# From one report to the next the step changes by a level: up to this many eighths of an octave either way.
_MOST_LEVEL = 96
ERROR_LEVELS = 32
# The likeliest of them never takes more.
MOST_ERROR_BITS = 2
_BYTE_WEIGHTS = np.ones(256)
_STEP_RANGE = (1e-30, 1e20)


class Coded(NamedTuple):
    """A report that has been written or read. Its coefficients are in the order of the stream: new atoms first."""

    atoms: np.ndarray
    newcomer_features: np.ndarray
    points: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    seen: Seen


class Report:
    """Writes or reads the fields of one user's report, in the order of its methods, and advances `track` in place."""

    def __init__(self, model: Model, track: Track, bits: np.ndarray | None = None, restarts: int = UNKNOWN) -> None:
        """Without `bits` it writes. A report that `restarts` clears the state first."""
        self.model, self.track, self.reading = model, track, bits is not None
        self.coder = writer(model.bits) if bits is None else reader(bits[: model.bits])
        # A restart is rare and takes 9 bits, or fewer where the gain would then not fit.
        if choice(self.coder, np.array([2 ** min(model.bits - 21, 9), 1], float), restarts):
            for field, start in zip(track, model.start(1).user(0), strict=True):
                field[...] = start
        self.is_first, self.earlier, self.added = not track.step, int(track.size), 0
        self.upper = basis_of(model, track)

        # Few bits cannot pay for a fine choice of the step, nor do they need one. It falls while the state settles.
        stride, settling = 2 if model.bits < 400 and not self.is_first else 1, 1 / max(int(track.reports), 1)
        self.levels = np.arange(-_MOST_LEVEL, _MOST_LEVEL + 1, stride)
        centre, width = (_MOST_LEVEL - 6 * settling) / stride, 0.8 + 2.5 * settling / stride
        self.level_weights = bell(len(self.levels), centre, width)
        self._settling = settling
        expected = float(track.newcomers) if self.earlier else (model.bits - 24) / (14 + 3 * model.streams)
        expected = min(expected, model.capacity - self.earlier)
        self.count_weights = bell(model.capacity - self.earlier + 1, 1.0 * expected, 0.7 + 0.3 * expected)

    @property
    def left(self) -> int:
        """The code length that remains."""
        return int(self.coder[LEFT])

    def new_atoms(self, added: int = UNKNOWN) -> np.ndarray:
        """Codes the atoms that follow the earlier ones in `track.atoms`, and returns the laws of all coefficients."""
        model, track = self.model, self.track
        self.added = choice(self.coder, self.count_weights, added)
        position_bits = np.empty(self.added)
        for index, atom in enumerate(range(self.earlier, self.earlier + self.added)):
            if self.reading:
                track.atoms[atom] = UNKNOWN
            before = self.left
            code_position(self.coder, model.kernels, model.grid.sizes, track.atoms[: atom + 1])
            position_bits[index] = (before - self.left) / BIT
        atoms.extend(self.upper, track.atoms, model.grid.overlaps, self.earlier, self.earlier + self.added)
        self._features = newcomer_features(model, track, position_bits)
        laws = run(model.weights.newcomer, self._features), track.laws[: self.earlier]
        self._laws = np.concatenate(laws).reshape(-1, LAW)
        return self._laws

    def first_step(self, step: float | None = None) -> None:
        """A first report sends its step as a gain. A step of 0 stands for silence."""
        codes = (UNKNOWN,) * 2 if step is None else unpack(encode_gain(np.array([step / self.model.root_size])), 8)[0]
        field = pack(np.array([[choice(self.coder, _BYTE_WEIGHTS, int(code)) for code in codes]]), 8)
        self.level, self.track.step[...] = 0, float(decode_gain(field)[0]) * self.model.root_size

    def next_step(self, symbol: int = UNKNOWN) -> None:
        self.level = int(self.levels[choice(self.coder, self.level_weights, symbol)])
        self.track.step[...] = np.clip(self.track.step * eighth_octaves(self.level), *_STEP_RANGE)

    def error_weights(self, level: int) -> np.ndarray:
        """Of the error in steps, which falls when the step rises by `level`."""
        if self.is_first:
            return bell(ERROR_LEVELS, 2.5 + log2(1 + self.model.bits / 24), 1.5)
        usual = min(max(int(self.track.error_level) - round(level / 8), 0), ERROR_LEVELS - 1)
        return bell(ERROR_LEVELS, 1.0 * usual, 0.25 + self._settling)

    def error_level(self, level: int = UNKNOWN) -> None:
        self.track.error_level[...] = choice(self.coder, self.error_weights(self.level), level)

    def change(self, level: int) -> float:
        """The change of the squared step in octaves, as the laws read it."""
        return level / 4 if self.earlier else 0.0

    def finish(self, points: np.ndarray | None = None) -> Coded:
        points = np.zeros((len(self._laws), 2), np.int64) if points is None else points
        values, sizes = code_points(self.coder, self._laws, self.change(self.level), points, self.reading, tables())
        listed = self.track.atoms[: self.earlier + self.added].copy()
        by_atom = np.roll(values.reshape(-1, self.model.streams), -self.added, axis=0)
        seen = advance(self.model, self.track, self.upper, self.level, self.added, by_atom)
        return Coded(listed, self._features, points, values, sizes, seen)


def basis_of(model: Model, track: Track) -> np.ndarray:
    """`upper`, as `atoms.py` describes it, with room for new atoms."""
    upper = np.zeros((model.capacity, model.capacity))
    atoms.extend(upper, track.atoms, model.grid.overlaps, 0, int(track.size))
    return upper


def read(model: Model, track: Track, bits: np.ndarray) -> Report:
    report = Report(model, track, bits)
    report.new_atoms()
    if report.is_first:
        report.first_step()
    else:
        report.next_step()
    report.error_level()
    report.finish()
    return report


def coast(model: Model, track: Track) -> Seen:
    """Advances `track` over a lost report."""
    return advance(model, track, basis_of(model, track), 0, 0, None)
