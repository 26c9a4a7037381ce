"""The base of every table in a scenario or recipe."""

from typing import Annotated, Any, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    """A frozen table that refuses unknown keys. Each field's docstring is its entry in the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


Table = TypeVar("Table", bound=Settings)


def part_of(settings: Settings, table: type[Table]) -> Table:
    """The fields of `settings` that it inherits from `table`, so that they alone can key a cache."""
    return cast(Table, table.model_construct(**{name: getattr(settings, name) for name in table.model_fields}))


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


# Marks a choice that may be typed in any letter case.
AnyCase = BeforeValidator(_lower)

# `inf` means no noise.
SnrDb = Annotated[float, Field(ge=-50, allow_inf_nan=True)]
