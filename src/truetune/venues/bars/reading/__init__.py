"""Price bars from files and DataFrames: read, adjusted, cleaned, and with every fault reported."""

from truetune.venues.bars.reading.findings import Finding
from truetune.venues.bars.reading.funding import read_funding
from truetune.venues.bars.reading.options import ReadOptions
from truetune.venues.bars.reading.reader import Reading, check_bars, read_bars
from truetune.venues.bars.reading.sources import Source

__all__ = ["Finding", "ReadOptions", "Reading", "Source", "check_bars", "read_bars", "read_funding"]
