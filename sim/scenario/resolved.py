"""A scenario written out in full, and the fingerprint that tells whether two runs are the same study."""

import hashlib
import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from .figures import figures_of
from .schema import MethodSettings, Scenario

if TYPE_CHECKING:
    from .sweeps import Case


def resolved_toml(scenario: Scenario) -> str:
    """The scenario with every default filled in. It runs as it stands."""
    document = scenario.model_dump(exclude={"chain", "figure"})
    document["chain"] = [chain.model_dump(exclude_defaults=True) for chain in scenario.chain]
    document["figure"] = [figure.model_dump(exclude_defaults=True) for figure in figures_of(scenario)]
    return tomli_w.dumps(_plain(document))


def own_methods(cases: list["Case"]) -> list[MethodSettings]:
    return [method for case in cases for method in case.setup.methods.values() if ":" in method.label]


def fingerprint(scenario: Scenario, cases: list["Case"]) -> str:
    """A digest of the scenario and of the code, weights and channels that it reads."""
    digest = hashlib.sha256(resolved_toml(scenario).encode())
    packages = [Path(inspect.getfile(sys.modules[f"csiloop.{name}"])).parent for name in ("sim", "components")]
    files = [path for package in packages for kind in ("py", "npz") for path in sorted(package.rglob(f"*.{kind}"))]
    files += [Path(checkpoint) for case in cases for checkpoint in case.setup.checkpoints]
    for method in own_methods(cases):
        modules = [method.label.partition(":")[0], *["__main__"] * (not isinstance(method.name, str))]
        files += [Path(name) for module in modules if (name := getattr(sys.modules.get(module), "__file__", None))]
        for weight in method.name.get_weights() if method.is_ready else ():
            digest.update(weight.tobytes())
    for path in filter(Path.is_file, dict.fromkeys(files)):
        digest.update(path.read_bytes())
    for file in dict.fromkeys(filter(None, (case.setup.channel.file for case in cases))):
        from ..channels.store import open_channel_file

        digest.update(open_channel_file(file).fingerprint.encode())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    """With only what TOML can hold."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float):
        return value
    return MethodSettings(name=value).label if callable(value) else str(value)
