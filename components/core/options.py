"""The values that a method's option can take on any panel and band. What depends on those is the method's to check."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Protocol

import numpy as np

# The longest list of widths, which is a network's depth.
_MOST_LAYERS = 32


class Values(Protocol):
    """`in` tells whether a value is one of them, and `str` describes them, after the option's name."""

    @property
    def kind(self) -> Any:
        """Their type, to which a scenario's text is converted."""

    def __contains__(self, value: Any) -> bool: ...


@dataclass(frozen=True)
class Whole:
    """Whole numbers from `least` to `most`."""

    least: int
    most: int
    even: bool = False

    kind: ClassVar = int

    def __contains__(self, value: Any) -> bool:
        return _kind(value) is int and self.least <= value <= self.most and not (self.even and value % 2)

    def __str__(self) -> str:
        return f"as {'an even' if self.even else 'a whole'} number from {self.least:,} to {self.most:,}"


@dataclass(frozen=True)
class Number:
    """Finite numbers from `least`, or from `above` it, to `most`."""

    least: float
    most: float = math.inf
    above: bool = False

    kind: ClassVar = float

    def __contains__(self, value: Any) -> bool:
        is_finite = _kind(value) in (int, float) and abs(value) < math.inf
        return is_finite and self.least <= value <= self.most and not (self.above and value == self.least)

    def __str__(self) -> str:
        end = f" and at most {self.most:,}" if self.most < math.inf else ""
        return f"as a number {'above' if self.above else 'of at least'} {self.least:,}{end}"


@dataclass(frozen=True)
class OneOf:
    """These `choices`, and no equal value of another kind (2.0 for 2, 1 for true). Letters are upper or lower case."""

    choices: Collection[int | str]

    @property
    def kind(self) -> Any:
        kinds = set(map(type, self.choices))
        return kinds.pop() if len(kinds) == 1 else int | str

    def __contains__(self, value: Any) -> bool:
        value = value.upper() if isinstance(value, str) else value
        return any(_kind(value) is type(choice) and value == choice for choice in self.choices)

    def __str__(self) -> str:
        *others, last = map(json.dumps, self.choices)
        return f"= {', '.join(others)} or {last}" if others else f"= {last}"


@dataclass(frozen=True)
class Widths:
    """The widths of a network's layers, up to `most` each. Without a `count`, it has any number of layers."""

    most: int
    count: int | None = None

    kind: ClassVar = tuple[int, ...]

    def __contains__(self, value: Any) -> bool:
        if not (isinstance(value, list | tuple) and len(value) <= _MOST_LAYERS and self.count in (None, len(value))):
            return False
        return all(width in Whole(1, self.most) for width in value)

    def __str__(self) -> str:
        return f"as a list of {self.count or f'up to {_MOST_LAYERS}'} whole numbers from 1 to {self.most:,}"


FLAG = OneOf((True, False))


def _kind(value: Any) -> type:
    """The plain type of a value, which may be NumPy's."""
    kinds = {bool: (bool, np.bool_), int: (Integral,), float: (Real,)}
    return next((plain for plain, types in kinds.items() if isinstance(value, types)), type(value))
