"""Timings and calibrations. `python -m benchmarks [NAME ...]` runs them."""

import atexit
import os
import shutil
import tempfile

# No benchmark is part of the user's own research. Processes that a benchmark starts inherit this folder.
if "TRUETUNE_BENCHMARK" not in os.environ:
    os.environ["TRUETUNE_BENCHMARK"] = os.environ["TRUETUNE_HOME"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["TRUETUNE_HOME"], ignore_errors=True)
