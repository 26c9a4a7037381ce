"""A metric of the user's own: a function of what the gNB knows and of the truth (docs/how-to/your-models.md)."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.precoders import subband_precoders

from ..core.user_functions import user_function
from ..loop.messages import Knowledge
from ..loop.run import LoopRun
from ..loop.settings import FeedbackSettings, MethodSettings
from .accuracy import NamedValues, PerReport
from .setup import Setup

_INPUTS = ("estimate", "truth", "precoders", "true_precoders", "bits", "panel", "grid")


@dataclass(frozen=True)
class OwnMetric(PerReport):
    """Calls the function on each report, at each snapshot that uses it, with the inputs that its parameters name."""

    scoring: FeedbackSettings
    rank: int
    name: str = ""
    source: MethodSettings | None = None

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(*cls.timing(setup), setup.scoring, setup.link.rank)

    @property
    def function(self) -> Callable[..., Any]:
        """Imports the function, if it was given as `module:function`."""
        assert self.source is not None
        return user_function("metric", self.source.name)

    def inputs(self, reports_precoders: bool) -> list[str]:
        """What the function asks for. Refuses what the chain cannot give."""
        parameters = inspect.signature(self.function).parameters
        for name, parameter in parameters.items():
            is_optional = parameter.default is not parameter.empty or str(parameter).startswith("*")
            if name not in _INPUTS and not is_optional:
                raise CsiloopError(f"the metric {self.name} takes {name!r}; it may take {', '.join(_INPUTS)}")
        if reports_precoders and "estimate" in parameters:
            raise CsiloopError(
                f"it reports precoders, so {self.name} gets no `estimate` of the channel; take `precoders`"
            )
        return [name for name in _INPUTS if name in parameters]

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        values, call = [], run.once(_bound, self)
        for interval, snapshots in self.uses(snapshot, knowledge):
            held = knowledge.csi_in(interval)
            for truth in map(run.truth, snapshots.tolist()):
                seen = truth if run.genie else run.sounding(snapshot).impaired(truth)
                values.append(call(run, held, seen, knowledge.bits))
        yield self.name, np.mean(values, axis=0)

    def _call(
        self, function: Any, inputs: list[str], run: LoopRun, held: np.ndarray, truth: np.ndarray, bits: np.ndarray
    ) -> np.ndarray:
        subbands, reports_precoders = self.scoring.subbands(run.system.grid)[1], run.loop.reports_precoders

        def eigenvectors(channel: np.ndarray) -> np.ndarray:
            return subband_precoders(channel, subbands, self.rank, self.scoring.average)[..., subbands]

        # Other chains and scores share these arrays, so the function gets copies.
        makers: dict[str, Callable[[], Any]] = {
            "estimate": held.copy,
            "truth": truth.copy,
            "precoders": lambda: held[..., run.loop.source.subbands] if reports_precoders else eigenvectors(held),
            "true_precoders": lambda: eigenvectors(truth),
            "bits": bits.copy,
            "panel": lambda: run.system.gnb.panel,
            "grid": lambda: run.system.grid,
        }
        returned = function(**{name: makers[name]() for name in inputs})
        return self._checked(np.asarray(returned), len(truth))

    def _checked(self, values: np.ndarray, users: int) -> np.ndarray:
        """The function's values in linear units, [user]."""
        if values.shape != (users,) or values.dtype.kind not in "biuf":
            raise CsiloopError(
                f"the metric {self.name} should return one real number for each of {users} users, "
                f"not {values.dtype} of shape {values.shape}"
            )
        with np.errstate(over="ignore"):
            linear = 10 ** (values.astype(float) / 10) if self.name.endswith("_db") else values.astype(float)
        if not np.isfinite(linear).all():
            raise CsiloopError(f"the metric {self.name} returned {values[~np.isfinite(linear)][0]} for a user")
        return linear


def _bound(run: LoopRun, metric: OwnMetric) -> Callable[..., np.ndarray]:
    return partial(metric._call, metric.function, metric.inputs(run.loop.reports_precoders))
