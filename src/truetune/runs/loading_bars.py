"""Bars as a DataFrame, read as a study would read them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from truetune.core.errors import InputError
from truetune.runs.checking import venue_for
from truetune.runs.study import is_study_file
from truetune.venues.bars.history import History
from truetune.venues.bars.reading import ReadOptions, read_bars
from truetune.venues.bars.views import PRICES


def _frame(history: History) -> pd.DataFrame:
    time = pd.DatetimeIndex(history.time.view("M8[ns]"), name="time")
    columns = {"symbol": history.symbol, **{name: getattr(history, name) for name in PRICES}}
    columns |= {"member": history.member, **history.extras}
    return pd.DataFrame(columns, time.tz_localize("UTC") if history.sessions.zoned else time)


def bars_frame(source: Any, read: Mapping[str, Any] | None) -> pd.DataFrame:
    venue, source = venue_for(
        source, None if is_study_file(source) else "bars", {"read": read} if read else {}
    )
    options = getattr(getattr(venue, "settings", None), "read", None)
    if not isinstance(options, ReadOptions):
        raise InputError("load_bars reads price bars, and this study's data is of another kind")
    reading = read_bars(source, options)
    reading.require_tradable()  # a frame could not carry the doubt about a jump on to a study
    frame = pd.concat(map(_frame, reading.histories))
    return frame.drop(columns="member") if frame["member"].all() else frame
