"""Result tables as CSV that a spreadsheet opens safely."""

import codecs
import csv
import io
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

USER_COLUMNS = ("chain", "user", "metric", "value")
# A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_ROWS_AT_A_TIME = 65_536


class UserSeries(NamedTuple):
    """Rows of users.csv: the `values` of the users from `first_user` on, at one value of each key in `labels`."""

    chain: str
    first_user: int
    metric: str
    values: np.ndarray
    labels: dict[str, Any]


def to_csv(table: pd.DataFrame) -> bytes:
    """Six significant digits. Text beyond ASCII gets a byte-order mark, without which Excel garbles it."""
    text = table.map(_cell).rename(columns=_cell).to_csv(index=False, lineterminator="\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def users_csv(series: list[UserSeries], keys: list[str]) -> Iterator[bytes]:
    """users.csv in the form of `to_csv`, a piece at a time."""
    header = _line([*USER_COLUMNS, *keys])
    # A row's text is the same around its two numbers, so it is quoted only once.
    texts = [
        (_line([one.chain, ""]), _line(["", one.metric, ""]), _line(["", *map(one.labels.get, keys)]) if keys else "")
        for one in series
    ]
    if not all(text.isascii() for parts in ([header], *texts) for text in parts):
        yield codecs.BOM_UTF8
    yield f"{header}\n".encode()
    for one, (before, between, after) in zip(series, texts, strict=True):
        for start in range(0, len(one.values), _ROWS_AT_A_TIME):
            rows = enumerate(one.values[start : start + _ROWS_AT_A_TIME].tolist(), one.first_user + start)
            yield "".join(f"{before}{user}{between}{_number(value)}{after}\n" for user, value in rows).encode()


def from_csv(source: bytes | Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """`text_columns` stay text even where they look like numbers."""
    text = dict.fromkeys(("chain", "baseline", "metric", *text_columns), str)
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    table = pd.read_csv(file, dtype=text, keep_default_na=False, na_values="", encoding="utf-8-sig")
    for column in table.select_dtypes(exclude="number"):
        if guarded := {cell: cell[1:] for cell in table[column].unique() if str(cell).startswith("'")}:
            table[column] = table[column].replace(guarded)
    return table.rename(columns=lambda name: name.removeprefix("'"))


def _line(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, cells))
    return text.getvalue().removesuffix("\r\n")


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" * value.startswith(_FORMULA_STARTS) + value
    if isinstance(value, float | np.floating):
        return _number(float(value))
    return "" if value is None else str(value)


def _number(value: float) -> str:
    return "" if value != value else f"{value:.0f}" if value.is_integer() else f"{value:.6g}"
