"""Panels of quotes from files and DataFrames."""

from truetune.venues.markets.reading.options import ReadSettings
from truetune.venues.markets.reading.reader import check_panel, is_panel, read_panel

__all__ = ["ReadSettings", "check_panel", "is_panel", "read_panel"]
