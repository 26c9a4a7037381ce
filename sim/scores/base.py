"""The contract of a score: what the runner asks of anything that measures a chain."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from ..loop.run import LoopRun
from .setup import Setup


class Ratio(NamedTuple):
    """A metric that is the sum of `numerator` [user] over the sum of `denominator` [user], such as a BLER."""

    numerator: np.ndarray
    denominator: np.ndarray


class Unknown(NamedTuple):
    """A metric that applies but cannot be measured. It is left empty, and a note gives the `reason` after "because"."""

    reason: str


class UnknownCostError(Exception):
    """Says why a cost cannot be counted, in words that follow the name of the method."""


class Stop(NamedTuple):
    """Ends at the first group of users where `metric`'s numerators sum to `events`, but not before `min_users`."""

    metric: str
    events: float
    min_users: int = 1


# Values to average, [user] or for a metric with an axis [user, n]; a ratio; or a constant, which gets no interval.
Samples: TypeAlias = np.ndarray | Ratio | float | Unknown


@dataclass(frozen=True)
class Score:
    """Measures some metrics on a block of users, who report at `snapshots`.

    Its fields are all the settings that it reads beyond the chain's own. Sweep points with equal chains and equal
    scores are therefore measured once. Its module must not load Keras when it is imported.
    """

    snapshots: range

    # Whether the first block of users is enough, as it is for a cost.
    first_block_only: ClassVar[bool] = False
    max_block_users: ClassVar[int] = 128

    @classmethod
    def of(cls, setup: Setup) -> Self:
        """The score of this setup. Raises `CsiloopError` if it cannot be scored."""
        return cls(setup.scored_snapshots)

    @property
    def group(self) -> int:
        """How many consecutive users are served together, and so are one sample. Blocks hold whole groups."""
        return 1

    @property
    def stored_bands(self) -> int:
        """At how many snapshots it reads a user's whole band. Blocks are cut so that chains can share them all."""
        return len(self.snapshots)

    @property
    def stop(self) -> Stop | None:
        return None

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        """The metrics that apply to the chain, in linear units, and under "bits" what a report took [user]."""
        raise NotImplementedError

    def measure_in_steps(self, run: LoopRun, metrics: set[str]) -> Iterator[dict[str, Samples]]:
        """Yields `measure`'s result last. A score that pauses after each report lets others share that report."""
        yield self.measure(run, metrics)


@dataclass(frozen=True)
class LastReportScore(Score):
    """A score of the layers rather than of the reports. It looks at one report, at the last snapshot."""

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(setup.scored_snapshots[-1:])

    def bits(self, run: LoopRun) -> np.ndarray:
        """The length of that report, [user]."""
        return run.reports(self.snapshots)[0].bits
