"""Tells whether saved blocks or results belong to the study that is about to run."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..channels.source import open_channels
from ..core.seeding import complex_normal, stream
from ..loop.fingerprint import methods_digest
from ..scenario.loading import Scenario
from ..scenario.resolved import resolved_toml
from ..scores.setup import Setup
from .plan import Plan

_PROBED_USERS = 16
# Above the rounding of another machine, and below any change that a score would show.
_PROBE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class StudyIdentity:
    """`fingerprint` is a digest of the scenario, and of the code, weights and channel files that csiloop reads.

    A user's own method may read files that csiloop never sees. So `probe` records what each such method computes for
    the first few users.
    """

    fingerprint: str
    probe: list[float]

    @classmethod
    def of(cls, scenario: Scenario, plan: Plan) -> Self:
        setups = [point.setup for point in plan.points]
        parts = [resolved_toml(scenario), methods_digest(m for setup in setups for m in setup.methods.values())]
        for setup in {setup.channel: setup for setup in setups}.values():
            source: Any = setup.channel.file and open_channels(setup)
            parts += [repr(setup.channel), source.fingerprint if source else ""]
        own = {method: setup for setup in setups for method in setup.methods.values() if method.is_users_own}
        probe = [value for setup in own.values() for value in _probe(plan, setup)]
        return cls(hashlib.sha256(repr(parts).encode()).hexdigest(), probe)

    def has_probe(self, saved: Any) -> bool:
        tolerance = _PROBE_TOLERANCE * np.abs(self.probe).mean() if self.probe else 0
        return np.shape(saved) == (len(self.probe),) and np.allclose(saved, self.probe, rtol=0, atol=tolerance)


def _probe(plan: Plan, setup: Setup) -> list[float]:
    """For each user, the projection of what the gNB knows on one fixed random direction."""
    users = plan.users(setup)[:_PROBED_USERS]
    run = plan.run(setup, open_channels(setup)[users.start : users.stop])
    csi = run.reports(setup.scored_snapshots[:1])[0].csi.reshape(len(users), -1)
    return ((csi @ complex_normal(stream(0, "probe"), csi.shape[1:])).real / np.sqrt(csi.shape[1])).tolist()
