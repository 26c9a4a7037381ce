"""Tells whether saved blocks or results belong to the study that is about to run."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..channels.source import open_channels
from ..core.seeding import complex_normal, stream
from ..link.phy.own_precoder import precoder_probe
from ..link.settings import is_users_own
from ..loop.fingerprint import methods_digest
from ..loop.run import LoopRun
from ..loop.settings import MethodSettings
from ..scenario.loading import Scenario
from ..scenario.resolved import resolved_toml
from ..scores.base import Score
from ..scores.own_metric import OwnMetric
from ..scores.setup import Setup
from .blocks import Job, users_that_fit
from .plan import Plan

_PROBED_USERS = 16
# Above the rounding of another machine, and below any change that a score would show.
_PROBE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class StudyIdentity:
    """`fingerprint` is a digest of the scenario, and of the code, weights and channel files that csiloop reads.

    A user's own method, precoder or metric may read files that csiloop never sees. So `probe` records what each
    computes for the first few users.
    """

    fingerprint: str
    probe: list[float]

    @classmethod
    def of(cls, scenario: Scenario, plan: Plan) -> Self:
        setups = [point.setup for point in plan.points]
        methods = [*(method for setup in setups for method in setup.methods.values()), *plan.own_metrics.values()]
        # This also imports the precoders' modules, which the digest reads.
        probe = probe_of(plan)
        precoders = dict.fromkeys(setup.link.precoder for setup in setups)
        methods += [MethodSettings(name=own) for own in precoders if is_users_own(own)]
        parts = [resolved_toml(scenario), methods_digest(methods)]
        for setup in {setup.channel: setup for setup in setups}.values():
            source: Any = setup.channel.file and open_channels(setup)
            parts += [repr(setup.channel), source.fingerprint if source else ""]
        return cls(hashlib.sha256(repr(parts).encode()).hexdigest(), probe)

    def has_probe(self, saved: Any) -> bool:
        tolerance = _PROBE_TOLERANCE * np.abs(self.probe).mean() if self.probe else 0
        return np.shape(saved) == (len(self.probe),) and np.allclose(saved, self.probe, rtol=0, atol=tolerance)


def probe_of(plan: Plan) -> list[float]:
    """What each of the user's own methods, metrics and precoders computes for the first few users."""
    if plan.probe is None:
        setups = [job.setup for job in plan.jobs]
        own = {method: setup for setup in setups for method in setup.methods.values() if method.is_users_own}
        own_jobs = {job.score.name: job for job in plan.jobs if isinstance(job.score, OwnMetric)}
        links = {setup.link.precoder: setup for setup in setups if is_users_own(setup.link.precoder)}
        probes = [_probe(plan, setup) for setup in own.values()]
        probes += [_metric_probe(plan, job) for job in own_jobs.values()]
        probes += [precoder_probe(name, setup.link.users, setup.gnb.panel.ports) for name, setup in links.items()]
        plan.probe = [value for values in probes for value in values]
    return plan.probe


def _first_users(plan: Plan, setup: Setup) -> LoopRun:
    users = plan.users(setup)[: min(_PROBED_USERS, max(1, users_that_fit(setup, Score.of(setup))))]
    return plan.run(setup, open_channels(setup)[users.start : users.stop])


def _metric_probe(plan: Plan, job: Job) -> list[float]:
    """A metric's values over their largest, and the logarithm of that, so that one tolerance serves any unit."""
    (name,) = job.metrics
    values = np.asarray(job.score.measure(_first_users(plan, job.setup), job.metrics)[name])
    scale = np.abs(values).max() or 1
    return [*(values / scale).tolist(), float(np.log10(scale))]


def _probe(plan: Plan, setup: Setup) -> list[float]:
    """For each user, the projection of what the gNB knows on one fixed random direction."""
    run = _first_users(plan, setup)
    csi = run.reports(setup.scored_snapshots[:1])[0].csi.reshape(len(run.channels), -1)
    return ((csi @ complex_normal(stream(0, "probe"), csi.shape[1:])).real / np.sqrt(csi.shape[1])).tolist()
