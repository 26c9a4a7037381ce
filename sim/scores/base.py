"""The contract of a score: what the runner asks of anything that measures a chain."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from ..scenario.schema import Setup
    from .evaluation import Trial


class Ratio(NamedTuple):
    """A metric that is the sum of `numerator` [user] over the sum of `denominator` [user], such as a BLER."""

    numerator: np.ndarray
    denominator: np.ndarray


class Stop(NamedTuple):
    """Ends at the first group of users where `metric`'s numerators sum to `events`, but not before `min_users`."""

    metric: str
    events: float
    min_users: int = 1


# [user], or [user, n] for a metric with an axis, to be averaged; a ratio; or a constant, which gets no interval.
Samples: TypeAlias = np.ndarray | Ratio | float


class Score:
    """Measures some of `METRICS` on a block of users. Its module must not load Keras when it is imported."""

    # The scenario tables that it reads beyond the chain's own. Points that differ elsewhere are measured once.
    tables: ClassVar[tuple[str, ...]] = ()
    # Whether one block is enough, as for a cost.
    once: ClassVar[bool] = False
    max_users: ClassVar[int | None] = None
    # Whether it follows `Trial.reports`, and so is charged the mean bits of a codec that reuses its basis.
    reuses_basis: ClassVar[bool] = False

    def check(self, setup: "Setup") -> None:
        """Raises `CsiloopError` if the setup cannot be scored."""

    def group(self, setup: "Setup") -> int:
        """How many consecutive users are served, and so resampled, together. Blocks hold whole groups."""
        return 1

    def snapshots(self, setup: "Setup") -> int:
        """How many soundings of each user it asks for, which decides how many users fit in a block."""
        return len(setup.scored_slots)

    def stop(self, setup: "Setup") -> Stop | None:
        return None

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        """The metrics that apply to the chain, in linear units. The extra key "bits" replaces the chain's bits."""
        raise NotImplementedError
