"""Price bars from files and DataFrames: read, adjusted, cleaned, and with every fault reported."""

from truetune.bars.reading.findings import Finding
from truetune.bars.reading.funding import read_funding
from truetune.bars.reading.options import ReadOptions
from truetune.bars.reading.reader import Reading, check_bars, read_bars
from truetune.bars.reading.sources import Source

__all__ = ["Finding", "ReadOptions", "Reading", "Source", "check_bars", "read_bars", "read_funding"]
