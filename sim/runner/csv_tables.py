"""Result tables as CSV that a spreadsheet opens safely."""

import io
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

# A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def to_csv(table: pd.DataFrame) -> bytes:
    """Six significant digits. Text beyond ASCII gets a byte-order mark, without which Excel garbles it."""
    text = table.map(_cell).rename(columns=_cell).to_csv(index=False, lineterminator="\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def from_csv(content: bytes, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """`text_columns` stay text even where they look like numbers."""
    text = dict.fromkeys(("chain", "baseline", *text_columns), str)
    table = pd.read_csv(io.BytesIO(content), dtype=text, keep_default_na=False, na_values="", encoding="utf-8-sig")
    return table.replace("^'", "", regex=True).rename(columns=lambda name: name.removeprefix("'"))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" * value.startswith(_FORMULA_STARTS) + value
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.0f}" if value.is_integer() else f"{value:.6g}"
    return "" if value is None else str(value)
