"""Expands a scenario into its cases, one for each chain at each point, and checks them without loading Keras."""

import itertools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from csiloop.components import CODECS, UPSAMPLERS
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.core.errors import CsiloopError, unknown_name

from ..core.documents import Document, flatten, validate, with_key
from ..scores.catalog import DEFAULT_METRICS, METRICS, score_of
from ..signals.from_file import replaced_by_file
from .channel_file import locate
from .overrides import change_chain, changed
from .schema import KINDS, Cell, ChainSettings, FeedbackSettings, Methods, Scenario, Setup, Sweep, built_in

COLUMNS = ("chain", "group", "metric", "value", "ci_low", "ci_high", "samples", "bits")
_SWEEPABLE = (*Cell.model_fields, *KINDS, "chain")
NO_PHASE = "reports precoders, which have no phase across subbands"


@dataclass(frozen=True, eq=False)
class Case:
    """`point` and `own_point` give the value or variant of each key that the scenario and the chain sweep.

    `changes` are the system keys that they and the chain set. `metrics` is None where the defaults apply,
    and `unmeasurable` are those that were skipped.
    """

    chain: str
    point: dict[str, Any]
    own_point: dict[str, Any]
    changes: dict[str, Any]
    setup: Setup
    metrics: tuple[str, ...] | None
    unmeasurable: tuple[str, ...] = ()

    def __str__(self) -> str:
        return describe(self.chain, self.point | self.own_point)

    def scored(self, reports: str) -> tuple[str, ...]:
        """Its metrics, given what its codec reports; refuses a chain that makes no sense."""
        if reason := self.setup.file_refusal(reports, self.setup.upsampler is not None):
            raise CsiloopError(reason)
        applies = {name for name, metric in METRICS.items() if reports == "channel" or not metric.needs_channel}
        if reports == "precoders" and self.setup.codec:
            if self.setup.upsampler:
                raise CsiloopError(f"{self.setup.codec.label} {NO_PHASE}, so they cannot be upsampled in delay")
            for name in set(self.metrics or ()) - applies:
                raise CsiloopError(f"{self.setup.codec.label} {NO_PHASE}, so it has no {name}; change its metrics")
        return tuple(name for name in self.metrics or DEFAULT_METRICS if name in applies - set(self.unmeasurable))


class Misfits:
    """Decides the fate of what cannot run: refused, or skipped with its reason."""

    def __init__(self, scenario: Scenario) -> None:
        self.skip = scenario.skip_misfits
        self.skipped: dict[str, dict[str, None]] = {}

    def add(self, subject: str, case: str, error: CsiloopError) -> None:
        """`subject` names the chain or the metric that the case loses."""
        if not self.skip:
            raise CsiloopError(f"{case}: {error}") from error
        self.skipped.setdefault(str(error), {})[subject] = None

    def require_some(self, cases: list[Case]) -> None:
        if self.skipped and not cases:
            raise CsiloopError(f"nothing is left to run. {self.notes()[0]}")

    def notes(self) -> list[str]:
        return [f"Skipped {', '.join(subjects)}: {reason}" for reason, subjects in self.skipped.items()]


def describe(chain: str, point: dict[str, Any]) -> str:
    where = ", ".join(f"{key} = {value}" for key, value in point.items())
    return f"chain {chain!r}" + (f" at {where}" if where else "")


def no_uplink(subject: str, setup: Setup) -> CsiloopError:
    cause = "the channel file has none" if setup.channel.file else "srs.enabled is false"
    return CsiloopError(f"{subject} needs the uplink, and {cause}")


def points(sweep: Sweep) -> list[tuple[Document, Document]]:
    """Every combination: the label of each swept key, and the keys that the combination sets."""
    dimensions = []
    for key, entry in sweep.items():
        if key in COLUMNS or key in METRICS:
            raise CsiloopError(
                f"sweep.{key} would clash with a column or metric of the results; call it something else"
            )
        if not isinstance(entry, dict | list | tuple) or not entry:
            raise CsiloopError(f"sweep.{key} should be a list of values or a table of variants, not {entry!r}")
        options = list(entry.items()) if isinstance(entry, dict) else [(_label(v), {key: v}) for v in entry]
        if len({label for label, _ in options}) < len(options):
            raise CsiloopError(f"sweep.{key} lists a value twice")
        for table in {key.partition(".")[0] for _, keys in options for key in keys} - set(_SWEEPABLE):
            raise unknown_name("table to sweep", table, _SWEEPABLE)
        dimensions.append(options)
    return [
        (dict(zip(sweep, (label for label, _ in chosen), strict=True)), {k: v for _, c in chosen for k, v in c.items()})
        for chosen in itertools.product(*dimensions)
    ]


def swept(scenario: Scenario) -> dict[str, list[Any]]:
    """The labels of each key that the scenario or a chain sweeps."""
    labels: dict[str, dict[Any, None]] = {}
    for sweep in (scenario.sweep, *(chain.sweep for chain in scenario.chain)):
        for key, entry in sweep.items():
            labels.setdefault(key, {}).update(dict.fromkeys(map(_label, entry)))
    return {key: list(values) for key, values in labels.items()}


def expand(scenario: Scenario) -> tuple[list[Case], Misfits]:
    """The cases that can run, as far as the catalogue tells, and those that were skipped."""
    _check_names(scenario)
    document = scenario.model_dump(exclude_unset=True)
    cases: list[Case] = []
    misfits = Misfits(scenario)
    for point, changes in points(scenario.sweep):
        at_point = changed(document, changes)
        for chain in at_point.get("chain", []):
            for own_point, own_changes in points(chain.get("sweep", {})):
                try:
                    setup, own_keys, metrics = _resolve(scenario, at_point, chain, own_changes)
                    case = Case(chain["name"], point, own_point, changes | own_keys, setup, metrics)
                    _check(case)
                except CsiloopError as error:
                    misfits.add(repr(chain["name"]), describe(chain["name"], point | own_point), error)
                else:
                    cases += filter(None, [_with_measurable_metrics(case, misfits)])
    misfits.require_some(cases)
    return cases, misfits


def _label(value: Any) -> Any:
    """A swept value as one cell of the results."""
    return value if isinstance(value, int | float | str) else json.dumps(value, default=str).strip('"')


def _check_names(scenario: Scenario) -> None:
    names = [chain.name.lower() for chain in scenario.chain]
    for chain in scenario.chain:
        if names.count(chain.name.lower()) > 1:
            raise CsiloopError(f"two chains are named {chain.name!r}; give each a name of its own")
        for key in chain.sweep.keys() & scenario.sweep.keys():
            raise CsiloopError(f"chain {chain.name!r} sweeps {key}, which the scenario sweeps too")
        for metric in (*(scenario.metrics or ()), *(chain.metrics or ())):
            if metric not in METRICS:
                raise unknown_name("metric", metric, METRICS)
    if scenario.baseline is not None:
        if scenario.baseline.lower() not in names:
            raise unknown_name("baseline chain", scenario.baseline, [chain.name for chain in scenario.chain])
        if len(points(scenario.chain[names.index(scenario.baseline.lower())].sweep)) > 1:
            raise CsiloopError(f"the baseline {scenario.baseline!r} has a sweep of its own; name a chain without one")


def _resolve(
    scenario: Scenario, document: Document, chain: Document, own_changes: Document
) -> tuple[Setup, Document, tuple[str, ...] | None]:
    """A chain's setup, the system keys that it sets itself, and its metrics."""
    for key, value in own_changes.items():
        chain = change_chain(chain, key, value)
    settings = validate(ChainSettings, chain)
    own_keys = flatten({table: chain[table] for table in Cell.model_fields if table in chain})
    scoring = document.get("feedback", FeedbackSettings())
    cell = changed({table: document[table] for table in Cell.model_fields if table in document}, own_keys)
    if isinstance(file := cell.get("channel", {}).get("file"), str | Path):
        for key in filter(replaced_by_file, own_keys):
            raise CsiloopError(f"it sets {key}, which the channel file decides")
        cell = with_key(cell, "channel.file", locate(file, scenario.folder))
    methods = {name: chain[name] for name in Methods.model_fields if name in chain}
    if not settings.genie:
        methods.setdefault("codec", {"name": "perfect"})
    for kind in KINDS:
        if (checkpoint := methods.get(kind, {}).get("checkpoint")) and locate(checkpoint, scenario.folder).is_file():
            methods[kind] = methods[kind] | {"checkpoint": locate(checkpoint, scenario.folder)}
    return validate(Setup, cell | methods | {"scoring": scoring}), own_keys, settings.metrics or scenario.metrics


def _check(case: Case) -> None:
    setup = case.setup
    if setup.genie and (setup.codec or setup.upsampler):
        raise CsiloopError("a genie knows the true channel, so it takes no codec or upsampler")
    for kind, method in setup.methods.items():
        if not (isinstance(method.name, str) or callable(method.name)):
            raise CsiloopError(f"{kind}.name should be a name, not {method.name!r}")
        if entry := built_in(kind, method.name):
            for option in method.options.keys() - set(entry.options):
                raise unknown_name(f"{method.name} option", option, entry.options)
            if method.checkpoint and not entry.learned:
                raise CsiloopError(f"{method.name} has no weights, so it takes no checkpoint")
            if entry.needs_uplink and not setup.srs.enabled:
                raise no_uplink(method.name, setup)
        elif ":" not in method.label:
            raise unknown_name(kind, method.name, CODECS if kind == "codec" else UPSAMPLERS)
    for checkpoint in setup.checkpoints:
        read_checkpoint(checkpoint, with_weights=False)
    if codec := built_in("codec", setup.codec and setup.codec.name):
        case.scored(codec.reports)
    most = min(setup.ue.antennas, setup.gnb.panel.ports)
    if setup.link.rank > most:
        raise CsiloopError(f"link.rank = {setup.link.rank} needs as many UE antennas and gNB ports, not {most}")


def _with_measurable_metrics(case: Case, misfits: Misfits) -> Case | None:
    """The case without the metrics that its setup cannot give, or None if that leaves none."""
    setup = case.setup
    wanted = case.metrics or DEFAULT_METRICS
    kept = []
    for metric in wanted:
        score = score_of(metric)
        try:
            score.check(setup)
            if (group := score.group(setup)) > setup.channel.users:
                raise CsiloopError(f"serving {group} users together needs as many, not {setup.channel.users}")
            kept.append(metric)
        except CsiloopError as error:
            misfits.add(metric, str(case), error)
    if len(kept) == len(wanted):
        return case
    return replace(case, unmeasurable=tuple(set(wanted) - set(kept))) if kept else None
