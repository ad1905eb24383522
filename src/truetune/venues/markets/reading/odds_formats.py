"""Fractional and American odds, as decimal ones."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from truetune.core.arrays import Floats
from truetune.io.tables import Column, TextTable, read_numbers
from truetune.io.tables.numbers import BLANKS

_EVENS = r"(evens?|evs?|evns?)"
_FAVOURITE = r"\s*([jc]?f|fav)?$"  # as results print it after the odds
_FRACTION = re.compile(rf"(\d+)(?:\s*(?:[/:\u2044-]|to)\s*([1-9]\d*))?{_FAVOURITE}")
_PLAINLY_A_FRACTION = r"^\d+\s*([/:\x{2044}-]|to)\s*\d+\s*[a-z]*$"
_AMERICAN_NAMES = ("american", "moneyline", "usodds")
_FEWEST_TO_DOUBT = 10


def as_decimal_odds(table: TextTable, column: Column, unit: str | None) -> Floats | None:
    """None where the column is in neither format. `unit` is the study's `read.prices`."""
    if unit == "fractional" or (unit in (None, "odds") and are_fractions(column)):
        return _from_fractions(table, column)
    if unit not in (None, "odds", "american"):
        return None
    if column.is_text:
        cells = pc.replace_substring_regex(column.cells, rf"(?i)^{_EVENS}$", "+100")
        column = replace(column, cells=cells)
    values = read_numbers(table, column)
    given = values[~np.isnan(values) & (values != 0)]
    if unit != "american":
        if not len(given) or np.mean(np.abs(given) >= 100) <= 0.9:
            return None
        if not ((given < 0).any() or _holds(column, r"^\+") or any(n in column.key for n in _AMERICAN_NAMES)):
            if unit is None and len(given) >= _FEWEST_TO_DOUBT and given.max() > 100:
                mend = 'could be American or decimal odds; set read.prices to "american" or "odds"'
                table.refuse(column, values > 100, mend)
            return None
    mend = "is not American odds, which are +100 or more, or -100 or less; correct or empty the cell"
    table.refuse(column, (np.abs(values) < 100) & (values != 0), mend)
    with np.errstate(divide="ignore"):
        return np.where(values == 0, np.nan, 1 + np.where(values > 0, values / 100, -100 / values))


def are_fractions(column: Column) -> bool:
    return _holds(column, _PLAINLY_A_FRACTION)


def _holds(column: Column, pattern: str) -> bool:
    return column.is_text and pc.match_substring_regex(column.cells, f"(?i){pattern}").true_count > 0


def _from_fractions(table: TextTable, column: Column) -> Floats:
    codes, texts = pd.factorize(column.text())
    odds = np.array([_fraction(text.lower()) for text in texts], dtype=np.float64)[codes]
    mend = "is not fractional odds, such as 5/2 or evens; if a spreadsheet made a date of it, save the column as text"
    table.refuse(column, odds < 0, mend)
    return odds


def _fraction(text: str) -> float:
    """Below 0 where it is none."""
    if text in (*BLANKS, "nr"):
        return np.nan
    if re.match(_EVENS + _FAVOURITE, text):
        return 2.0
    found = _FRACTION.match(text)
    return 1 + int(found[1]) / int(found[2] or 1) if found else -1.0
