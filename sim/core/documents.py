"""Reading TOML documents (scenarios and recipes), changing their keys, and validating them with one-line errors."""

import re
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from csiloop.components.core.errors import CsiloopError, unknown_name

Document = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path) -> Document:
    """Reads UTF-8, with or without a byte-order mark."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        raise CsiloopError(f"{path} is not UTF-8 text; a scenario or recipe is a TOML file saved as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(number[1]) - 1][:80]!r}" if number else ""
        raise CsiloopError(f"{path} is not valid TOML: {error}{line}") from error


def parse_assignments(assignments: Iterable[str] | None) -> Document:
    """`KEY=VALUE` words as {dotted key: value}. A value is TOML, or else plain text; an empty one is None."""
    parsed = {}
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise CsiloopError(f"--set takes KEY=VALUE, as in channel.users=500, not {assignment!r}")
        try:
            parsed[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key] = text or None
    return parsed


def with_key(document: Mapping[str, Any], key: str, value: Any) -> Document:
    """A copy with one dotted key set. A table is merged into the one that is there, and None removes the key."""
    head, _, rest = key.partition(".")
    changed, old = dict(document), document.get(head, {})
    if rest:
        if not isinstance(old, Mapping):
            raise CsiloopError(f"cannot set {key}: {head} is not a table")
        changed[head] = with_key(old, rest, value)
    elif value is None:
        changed.pop(head, None)
    elif isinstance(old, Mapping) and isinstance(value, Mapping):
        changed[head] = {name: entry for name, entry in {**old, **value}.items() if entry is not None}
    else:
        changed[head] = value
    return changed


def flatten(table: Mapping[str, Any], prefix: str = "") -> Document:
    """Nested tables as {dotted key: value}."""
    flat: Document = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def validate(model: type[Model], document: Mapping[str, Any]) -> Model:
    """The document as a `model`, or a `CsiloopError` that names the first bad key."""
    try:
        return model.model_validate(document)
    except ValidationError as failure:
        # A mistyped key explains the missing one that comes with it.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path, table = _locate(model, error["loc"])
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if error["type"] == "extra_forbidden":
        prefix = key.removesuffix(str(path[-1]))
        raise unknown_name("key", key, (prefix + name for name in table.model_fields))
    if error["type"] == "missing":
        raise CsiloopError(f"{key} is missing")
    if error["type"] == "value_error":
        raise CsiloopError(f"{key}: {error['ctx']['error']}".removeprefix(": "))
    demand = "should be a table" if error["type"] == "model_type" else error["msg"].removeprefix("Input ")
    demand = (
        demand.partition(", unable to")[0].replace("a valid tuple", "a list").replace("a valid dictionary", "a table")
    )
    if (
        error["type"] == "literal_error"
        and isinstance(text := error["input"], str)
        and text in demand.replace(",", "").split()
    ):
        raise CsiloopError(f"{key} {demand}, not the text {text!r}; leave out the quotes")
    raise CsiloopError(f"{key} {demand}, not {error['input']!r}")


def _locate(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[int | str], type[BaseModel]]:
    """An error's keys and indices, without the names of union members, and the innermost table that they pass."""
    path: list[int | str] = []
    table: type[BaseModel] | None = model
    for part in location:
        if isinstance(part, int):
            path.append(part)
        elif table is not None:
            path.append(part)
            model, field = table, table.model_fields.get(part)
            table = table_in(field.annotation) if field else None
    return path, model


def table_in(annotation: Any) -> type[BaseModel] | None:
    """The table that a field holds, alone, optionally or in a list."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(table_in, typing.get_args(annotation))), None)
