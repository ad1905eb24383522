"""Finished results, as people export them."""

from truetune.runs.verifying.reading.options import ResultsOptions
from truetune.runs.verifying.reading.reader import read_results
from truetune.runs.verifying.reading.results import Closed, Curves

__all__ = ["Closed", "Curves", "ResultsOptions", "read_results"]
