"""The default era study, with ablation, audit and report, on 91 daily symbols from 2000."""

import tempfile
from pathlib import Path

from benchmarks._studies import HEADER, timed
from benchmarks._tools import real_data, show

STUDY = 'strategy = "eras"\ndata = "{}"\nread = {{ start = "2000-01-01" }}\neras = {{ benchmark = "SPY" }}\n'


def main():
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "study.toml")).write_text(STUDY.format(real_data("bars/daily")))
        summary, report_items, cells = timed(study, read={"symbols": ["SPY", "IBM"]})
    print(summary)
    for table in report_items:
        if not table.headline:
            show(table.header, table.rows)
    show(HEADER, [cells])
