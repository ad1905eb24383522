"""Price bars from files and DataFrames: read, adjusted, cleaned, and with every fault reported."""

from truetune.venues.bars.reading.funding import read_funding
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.reader import Reading, check_bars, read_bars

__all__ = ["ReadOptions", "Reading", "check_bars", "read_bars", "read_funding"]
