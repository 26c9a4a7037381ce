"""A recipe: which method to train, on which systems, and for how long."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from csiloop.components import CODECS, UPSAMPLERS, CsiloopError
from csiloop.components.core.checkpoint import SHIPPED
from csiloop.components.core.errors import unknown_name
from csiloop.components.factory import add_import_folder

from ..core.documents import Document, flatten, read_toml, validate, with_key
from ..loop.settings import KINDS, FeedbackSystem, MethodSettings
from ..scenario.channel_file import locate
from ..scenario.overrides import changed
from ..scenario.resolved import plain_values
from ..signals.settings import System

DEFAULT_USERS = 4000
_FILE_KEYS = ("file", "checkpoint", "start_from")


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"a range is [lowest, highest], not {list(bounds)}")
    return bounds


Decibels = Annotated[float, Field(ge=-50)]
Factor = Annotated[float, Field(gt=0)]
SnrRange = Annotated[tuple[Decibels, Decibels], AfterValidator(_ascending)]
FactorRange = Annotated[tuple[Factor, Factor], AfterValidator(_ascending)]


class TrainingSystem(FeedbackSystem):
    """One kind of user that the network trains on: a scenario's system tables, and what to vary."""

    weight: float = Field(1, gt=0)
    """This system's share of the steps and of the validation loss, relative to the others'."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The method's options. Those that differ between systems must leave the network's shape alone."""
    batch: int = Field(16, ge=1)
    """Users per step."""
    training_users: int | None = Field(None, ge=1)
    """How many users to draw for training. Left out, `channel.users` if that is given, or else 4000."""
    validation_users: int = Field(64, ge=1)
    """How many other users decide when to stop and which weights to keep."""
    csi_rs_snr_db: SnrRange | None = None
    """Draws each user's CSI-RS SNR from this range, in place of `csi_rs.snr_db`."""
    srs_snr_db: SnrRange | None = None
    """Draws each user's SRS SNR from this range, in place of `srs.snr_db`."""
    noiseless_share: float = Field(0, ge=0, le=1)
    """The share of users with no noise on either link."""
    delay_stretch: FactorRange | None = None
    """Multiplies each drawn user's delays, on both links, by a factor that is log-uniform in this range."""
    angle_shift: bool | Literal["azimuth"] = True
    """Rolls each training user's beams on both links: by whole rows and columns, or by any amount in `azimuth`."""
    rank: int = Field(1, ge=1, le=8)
    """The layers that a precoder codec reports."""
    codec: MethodSettings | None = None
    """A channel codec in front of the upsampler, as in a chain. Its distortion joins the noise variance."""
    kept_examples: int | None = Field(None, ge=1)
    """Sounds this many examples once and draws batches from them. Left out, every batch is sounded afresh."""
    keep_prepared: bool = False
    """Keeps only the layer's `training_inputs` of those examples, so each is shifted and prepared just once."""

    @field_validator("codec", mode="before")
    @classmethod
    def _name_alone(cls, codec: Any) -> Any:
        return {"name": codec} if isinstance(codec, str | type) else codec

    @model_validator(mode="after")
    def _variations_suit_the_data(self) -> Self:
        if self.keep_prepared and not self.kept_examples:
            raise ValueError("keep_prepared needs kept_examples")
        if self.csi_rs.comb_period > 1:
            raise ValueError(
                "behind csi_rs.moving_comb a layer sees every resource block; train it at csi_rs.density = 1"
            )
        if self.delay_stretch and self.channel.file:
            raise ValueError("delay_stretch needs drawn channels; for a channel file, drop it or train with --scenario")
        return self

    @property
    def drawn_users(self) -> int:
        return self.training_users or (
            self.channel.users if "users" in self.channel.model_fields_set else DEFAULT_USERS
        )


class Recipe(TrainingSystem):
    """A training. Its system keys are the defaults of each `[[system]]`, or the only system if none is listed."""

    method: Any
    """A learned codec or upsampler: a built-in name, or the import path of a class (`module:Class`)."""
    steps: int = Field(2000, ge=1)
    """Gradient steps, unless the patience or the time runs out first."""
    minutes: float | None = Field(None, gt=0)
    """A budget of wall time. The rate falls as it runs out, and the result depends on the machine."""
    cpu_minutes: float | None = Field(None, gt=0)
    """The same in CPU time, summed over all cores."""
    repeats: int = Field(1, ge=1)
    """Steps taken on each batch, in turn with three others. It pays when a batch costs more than a step."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's rate after the warm-up. It then falls along a cosine."""
    warmup_steps: int = Field(50, ge=0)
    """Steps over which the rate rises; at most half of all steps are used for it."""
    final_rate_fraction: float = Field(0.02, ge=0, le=1)
    """The last step's rate, as a fraction of `learning_rate`."""
    clip_norm: float = Field(1, gt=0)
    """The largest norm of the whole gradient."""
    weight_decay: float = Field(0, ge=0)
    """Decoupled weight decay, per step and unit of learning rate."""
    validations: int = Field(10, ge=1)
    """How many evenly spaced validations follow the one before the first step."""
    patience: int = Field(4, ge=1)
    """Stops after this many validations in a row that fail to improve on the best one after a step."""
    start_from: str | None = None
    """A checkpoint, by shipped name or file, whose weights the training starts from."""
    joint: bool = False
    """Trains the `codec` in front of the upsampler too, for the error of the whole chain."""
    system: tuple[TrainingSystem, ...] = ()
    """The systems. Each step draws one of them by `weight`."""

    @field_validator("method")
    @classmethod
    def _is_learned(cls, method: Any) -> Any:
        if isinstance(method, type) or ":" in str(method):
            return method
        catalog = CODECS | UPSAMPLERS
        learned = [name for name, entry in catalog.items() if entry.learned]
        name = str(method).lower()
        if name in catalog and name not in learned:
            raise ValueError(f"{name} has no weights to train; the learned methods are {', '.join(learned)}")
        if name not in learned:
            raise unknown_name("learned method", str(method), learned)
        return name

    @model_validator(mode="after")
    def _methods_can_be_built(self) -> Self:
        for system in self.systems:
            if self.joint and system.codec is None:
                raise ValueError("joint needs a codec in front of the upsampler")
            for kind in KINDS:
                MethodSettings(**system.options | {"name": self.method}).checked_options(kind)
        return self

    @property
    def systems(self) -> tuple[TrainingSystem, ...]:
        return self.system or (self,)

    def document(self) -> Document:
        """The keys that were given, as JSON and TOML can hold them."""
        return plain_values(self.model_dump(exclude_unset=True), infinity="inf")


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def recipe_path(source: str | Path) -> Path:
    """A recipe file, or the recipe of a shipped checkpoint by name."""
    name = str(source).lower()
    if name in shipped_recipes():
        return SHIPPED / f"{name}.toml"
    if Path(source).is_file():
        return Path(source)
    if Path(source).suffix == ".toml":
        raise CsiloopError(f"there is no recipe {source}")
    if ":" in name or "+" in name or name in CODECS | UPSAMPLERS:
        raise CsiloopError(f"{source} has no shipped recipe; give --scenario SCENARIO, or a recipe file")
    raise unknown_name("recipe", name, shipped_recipes())


def load_recipe(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A recipe from a file, a shipped checkpoint's name or a dictionary. An override reaches every system."""
    document = dict(source) if isinstance(source, Mapping) else _read(recipe_path(source))
    overrides = flatten(overrides or {})
    # Other options make another network, which the shipped first weights would not fit.
    if str(source).lower() in shipped_recipes() and any(key.startswith("options.") for key in overrides):
        document.pop("start_from", None)
    listed = document.get("system")
    if isinstance(listed, list | tuple) and all(isinstance(system, Mapping) for system in listed):
        defaults = {key: value for key, value in document.items() if key in TrainingSystem.model_fields}
        shared = {key: value for key, value in overrides.items() if key.split(".")[0] in TrainingSystem.model_fields}
        document["system"] = [_overridden(_system_on(defaults, system), shared) for system in listed]
    return validate(Recipe, _overridden(document, overrides))


def _read(path: Path) -> Document:
    """Files and modules that a recipe names are looked up beside it first."""
    document = read_toml(path)
    if ":" in str(document.get("method")):
        add_import_folder(path.parent.resolve())

    def located(table: Any) -> Any:
        if isinstance(table, list):
            return [located(entry) for entry in table]
        if not isinstance(table, dict):
            return table
        files = {key: locate(table[key], path.parent) for key in _FILE_KEYS if isinstance(table.get(key), str)}
        found = {key: str(file) for key, file in files.items() if file.is_file()}
        return {key: located(value) for key, value in table.items()} | found

    return located(document)


def _system_on(defaults: Document, system: Mapping[str, Any]) -> Document:
    for key, value in system.items():
        # One codec's options mean nothing to another.
        if key == "codec" and isinstance(value, Mapping) and "name" in value:
            defaults = with_key(defaults, key, None)
    return _overridden(defaults, flatten(system))


def _overridden(document: Document, overrides: Mapping[str, Any]) -> Document:
    """As in a scenario, a new channel model or density drops the keys that belong to the old one."""
    of_system = {key: value for key, value in overrides.items() if key.partition(".")[0] in System.model_fields}
    for key, value in overrides.items():
        document = document if key in of_system else with_key(document, key, value)
    return changed(document, of_system)
