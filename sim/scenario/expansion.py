"""Expands a scenario into each chain at each point of its sweeps, and checks them without loading Keras."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from csiloop.components.core.catalog import CATALOGS, built_in
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.core.errors import CsiloopError, unknown_name

from ..core.documents import Document, flatten, validate, with_key
from ..link.timeline import TooFewSnapshotsError
from ..loop.settings import KINDS, FeedbackSettings, Methods, no_uplink, refuse_port_selection
from ..scores.catalog import DEFAULT_METRICS, metric_named
from ..scores.downlink import Throughput
from ..scores.setup import Cell, Setup
from ..signals.from_file import replaced_by_file
from .chain_names import follow_methods
from .channel_file import locate
from .metric_names import metric_name, own_metrics
from .normalizing import chain_label, tidy_scenario
from .overrides import change_chain, changed
from .schema import ChainSettings, ScenarioTables
from .sweeps import points, swept

_NO_PHASE = "reports precoders, which have no phase across subbands"
_MIXED = "with a rank reports mixes of the UE's antennas, which change from pilot to pilot"


@dataclass(frozen=True, eq=False)
class ChainPoint:
    """One chain at one point of the sweeps.

    `labels` and `own_labels` give the value or variant of each key that the scenario and the chain sweep. `changes`
    are the keys that the sweeps and the chain set. `metrics` is None where the defaults apply, and `unmeasurable` are
    the metrics that were skipped.
    """

    chain: str
    labels: dict[str, Any]
    own_labels: dict[str, Any]
    changes: dict[str, Any]
    setup: Setup
    metrics: tuple[str, ...] | None
    unmeasurable: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _describe(self.chain, self.labels | self.own_labels)

    @property
    def measurable(self) -> tuple[str, ...]:
        return tuple(name for name in self.metrics or DEFAULT_METRICS if name not in self.unmeasurable)

    def scored(self, reports: str) -> tuple[str, ...]:
        """Its metrics, given whether its codec `reports` the "channel" or "precoders". Refuses a senseless chain."""
        if reason := self.setup.file_refusal(reports, self.setup.upsampler is not None):
            raise CsiloopError(reason)
        wanted = self.metrics or DEFAULT_METRICS
        codec, reason = self.setup.codec, _NO_PHASE if reports == "precoders" else None
        if not reason and _sent_rank(self.setup):
            reason = _MIXED
        applies = {name for name in wanted if not (reason and metric_named(name).needs_channel)}
        if reason and codec:
            if self.setup.upsampler:
                raise CsiloopError(f"{codec.label} {reason}, so they cannot be upsampled in delay")
            for name in set(self.metrics or ()) - applies:
                raise CsiloopError(f"{codec.label} {reason}, so it has no {name}; change its metrics")
        return tuple(name for name in self.measurable if name in applies)


class Misfits:
    """Refuses what cannot run or, with `skip_misfits`, skips it and notes the reason."""

    def __init__(self, scenario: ScenarioTables) -> None:
        self.skip = scenario.skip_misfits
        self.skipped: dict[str, dict[str, None]] = {}
        # Notes on what was changed so that it can run.
        self.mended: list[str] = []

    def add(self, subject: str, where: str, error: CsiloopError) -> None:
        """`subject` names the chain or the metric that cannot run, and `where` the point at which it cannot."""
        if not self.skip:
            raise CsiloopError(f"{where}: {error}") from error
        self.skipped.setdefault(str(error), {})[subject] = None

    def require_some(self, runnable: list[ChainPoint]) -> None:
        if self.skipped and not runnable:
            raise CsiloopError(f"nothing is left to run. {self.notes()[0]}")

    def notes(self) -> list[str]:
        return [f"Skipped {', '.join(subjects)}: {reason}" for reason, subjects in self.skipped.items()] + self.mended


def _describe(chain: str, labels: dict[str, Any]) -> str:
    where = ", ".join(f"{key} = {value}" for key, value in labels.items())
    return f"chain {chain!r}" + (f" at {where}" if where else "")


def expand(scenario: ScenarioTables) -> tuple[list[ChainPoint], Misfits]:
    """The points that can run, as far as the catalogue tells, and those that were skipped."""
    _check_names(scenario)
    document = follow_methods(tidy_scenario(scenario.model_dump(exclude_unset=True)))
    runnable: list[ChainPoint] = []
    misfits = Misfits(scenario)
    for labels, changes in points(scenario.sweep):
        at_point = changed(document, changes)
        beside_prediction = any(map(_predicts, at_point["chain"]))
        for chain in at_point["chain"]:
            name = str(chain_label(chain))
            for own_labels, own_changes in points(chain.get("sweep", {})):
                try:
                    setup, own_keys, metrics = _resolve(scenario, at_point, chain, own_changes, beside_prediction)
                    setup = _with_room_to_warm_up(setup, metrics or (), misfits)
                    point = ChainPoint(name, labels, own_labels, changes | own_keys, setup, metrics)
                    _check(point)
                except CsiloopError as error:
                    misfits.add(repr(name), _describe(name, labels | own_labels), error)
                else:
                    runnable += filter(None, [_with_measurable_metrics(point, misfits)])
    misfits.require_some(runnable)
    return runnable, misfits


def _check_names(scenario: ScenarioTables) -> None:
    names = [chain.name.lower() for chain in scenario.chain]
    for chain in scenario.chain:
        if names.count(chain.name.lower()) > 1:
            raise CsiloopError(f"two chains are named {chain.name!r}; give each a name of its own")
        for key in chain.sweep.keys() & scenario.sweep.keys():
            raise CsiloopError(f"chain {chain.name!r} sweeps {key}, which the scenario sweeps too")
    own_metrics(scenario)
    if "user" in swept(scenario):
        raise CsiloopError("sweep.user would clash with a column of users.csv; rename it")
    for figure in scenario.figure:
        if figure.kind == "beam-delay" and figure.name.lower() in ("users", "medians"):
            raise CsiloopError(f"figure {figure.name!r} would write its data over {figure.name.lower()}.csv; rename it")
    if scenario.baseline is not None:
        if scenario.baseline.lower() not in names:
            raise unknown_name("baseline chain", scenario.baseline, [chain.name for chain in scenario.chain])
        variants = points(scenario.chain[names.index(scenario.baseline.lower())].sweep)
        for key in (key for _, changes in variants[1:] for key in changes):
            if key.partition(".")[0] not in (*KINDS, "feedback"):
                raise CsiloopError(
                    f"the baseline {scenario.baseline!r} sweeps {key}, so the others would meet it under other "
                    "conditions; move that key to the scenario's sweep"
                )


def _resolve(
    scenario: ScenarioTables, document: Document, chain: Document, own_changes: Document, beside_prediction: bool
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
    metrics = tuple(dict.fromkeys(map(metric_name, settings.metrics or scenario.metrics or ()))) or None
    shared = {"scoring": scoring, "beside_prediction": beside_prediction}
    return validate(Setup, cell | methods | shared), own_keys, metrics


def _predicts(chain: Document) -> bool:
    try:
        return validate(Methods, {kind: chain[kind] for kind in KINDS if kind in chain}).predicts
    except CsiloopError:
        return False  # the fault is reported with its own chain


def _with_room_to_warm_up(setup: Setup, metrics: tuple[str, ...], misfits: Misfits) -> Setup:
    """The setup with enough snapshots for the default warm-up, if it scores throughput on channels that are drawn."""
    if setup.channel.file or setup.link.warm_up_ms is not None:
        return setup
    try:
        if any(metric_named(name).score is Throughput for name in metrics):
            Throughput.of(setup)
    except TooFewSnapshotsError as error:
        misfits.mended.append(f"For the downlink's warm-up, channel.slots is raised to {error.needed}.")
        return validate(Setup, dict(setup) | {"channel": dict(setup.channel) | {"slots": error.needed}})
    except CsiloopError:
        pass  # any other fault is reported with its metric
    return setup


def _check(point: ChainPoint) -> None:
    setup = point.setup
    if setup.genie and setup.methods:
        raise CsiloopError("a genie knows the true channel, so it takes no predictor, codec or upsampler")
    for kind, method in setup.methods.items():
        if not (isinstance(method.name, str) or callable(method.name)):
            raise CsiloopError(f"{kind}.name should be a name, not {method.name!r}")
        if entry := built_in(kind, method.name):
            for option in method.options.keys() - set(entry.options):
                raise unknown_name(f"{method.name} option", option, entry.options)
            method.checked_options(kind)
            if method.checkpoint and not entry.learned:
                raise CsiloopError(f"{method.name} has no weights, so it takes no checkpoint")
            if entry.needs_uplink and not setup.srs.enabled:
                raise no_uplink(method.name, setup)
        elif not method.is_users_own:
            raise unknown_name(kind, method.name, CATALOGS[kind])
    if setup.beamformed_ports:
        refuse_port_selection(setup, setup.predictor, setup.link.precoder == "random")
    for checkpoint in setup.checkpoints:
        read_checkpoint(checkpoint, with_weights=False)
    if codec := built_in("codec", setup.codec and setup.codec.name):
        point.scored(codec.reports)
    most = min(setup.ue.antennas, setup.gnb.panel.ports)
    if setup.link.rank > most:
        raise CsiloopError(f"link.rank = {setup.link.rank} needs as many UE antennas and gNB ports, not {most}")
    if isinstance(sent := _sent_rank(setup), int) and sent < setup.link.rank:
        raise CsiloopError(f"link.rank = {setup.link.rank} needs a codec.rank of as many, not {sent}")


def _sent_rank(setup: Setup) -> Any:
    """How many mixes of the UE's antennas a built-in channel codec is limited to, if it is."""
    rank = setup.codec.options.get("rank") if setup.codec and built_in("codec", setup.codec.name) else None
    return None if rank == setup.ue.antennas else rank


def _with_measurable_metrics(point: ChainPoint, misfits: Misfits) -> ChainPoint | None:
    """The point without the metrics that its setup cannot give, or None if that leaves none."""
    setup = point.setup
    wanted = point.metrics or DEFAULT_METRICS
    kept = []
    for metric in wanted:
        try:
            if (group := metric_named(metric).score.of(setup).group) > setup.channel.users:
                raise CsiloopError(f"serving {group} users together needs as many, not {setup.channel.users}")
            kept.append(metric)
        except CsiloopError as error:
            misfits.add(metric, str(point), error)
    if len(kept) == len(wanted):
        return point
    return replace(point, unmeasurable=tuple(set(wanted) - set(kept))) if kept else None
