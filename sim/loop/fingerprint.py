"""Tells whether saved work was made by the same code and weights as the work that would go on from it."""

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

import csiloop.components

from .settings import MethodSettings


def methods_digest(methods: Iterable[MethodSettings]) -> str:
    """A digest of csiloop's code and shipped weights, and of the methods' own modules, checkpoints and weights.

    It cannot see what those modules import or read, so callers also compare what the methods compute.
    """
    digest = hashlib.sha256()
    packages = Path(__file__).parents[1], Path(csiloop.components.__file__).parent
    files = [path for package in packages for kind in ("py", "npz") for path in sorted(package.rglob(f"*.{kind}"))]
    for method in dict.fromkeys(methods):
        files += [Path(method.weights_source)] if method.weights_source else []
        if method.is_users_own:
            modules = [method.label.partition(":")[0], *["__main__"] * (not isinstance(method.name, str))]
            files += [Path(name) for module in modules if (name := getattr(sys.modules.get(module), "__file__", None))]
        for weight in method.name.get_weights() if method.is_ready else ():
            digest.update(weight.tobytes())
    for path in filter(Path.is_file, dict.fromkeys(files)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
