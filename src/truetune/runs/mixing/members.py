"""A finished run as one member of a mix."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from truetune.audit.case import HOLDOUT, SEARCH
from truetune.audit.charges import Charge
from truetune.core.clock import Window, parse_time
from truetune.core.errors import InputError
from truetune.core.ledger import Ledger
from truetune.core.protocols import Data
from truetune.io.documents import write_csv
from truetune.io.files import writing
from truetune.runs.finished import FinishedRun, Loaded
from truetune.runs.folder import EQUITY, MEMBERS
from truetune.runs.recorded import copied_data, recorded_study
from truetune.runs.setup import MarketSetup, prepare_market

# The columns of trades, decisions and positions that grow with the account.
_MONEY = ("pnl", "costs", "fees", "commission", "stake", "matched", "at_risk")
AMOUNTS = (*_MONEY, "units", "order_units", "contracts", "shares")


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    run: FinishedRun

    @cached_property
    def loaded(self) -> Loaded:
        return self.run.load()

    @cached_property
    def as_tuned(self) -> MarketSetup:
        study, files = recorded_study(self.run.record, self.run.folder, self.run.given)
        return prepare_market(study, self.run.tuned.last, files)

    @property
    def scored_from(self) -> int:
        return parse_time(self.run.record["windows"][SEARCH][0])

    @property
    def held_out_from(self) -> int:
        """Just past its data, if it had no hold-out."""
        held_out = self.run.record["windows"].get(HOLDOUT)
        return parse_time(held_out[0]) if held_out else self.run.tuned.last + 1

    @property
    def risk_free(self) -> float:
        return self.as_tuned.settings.risk_free

    @property
    def tries(self) -> float:
        """The independent trials that its pick was chosen among. A record of format 1 has only their count."""
        record = self.run.record
        return float(
            (record.get("spent") or {}).get("effective_trials") or record.get("tuning", {}).get("trials", 1)
        )

    @property
    def luck(self) -> Mapping[str, Any] | None:
        return (self.run.record.get("audit") or {}).get("luck")

    @property
    def search_charge(self) -> Charge:
        return Charge(**self.run.record["audit"].get("charges", {}).get(SEARCH, {}))

    def backtest(self, data: Data, window: Window) -> Ledger:
        if not len(window):
            raise InputError(f"{self.name} has no data within a part of the dates that the runs share")
        return self.loaded.strategy.backtest(data, self.loaded.pick, window)

    def source(self, given: Any, may_be_old: bool) -> Any:
        """`given`, or else its own data. With `may_be_old`, that can be its copy of a DataFrame."""
        if given is None and may_be_old and "copy" in self.run.record["data"]:
            return copied_data(self.run.record, self.run.folder)
        return self.run.source(given)

    def in_the_mix(self, table: pd.DataFrame, scale: float) -> pd.DataFrame:
        """A table of its own, under its name and at the size that the mix trades it."""
        amounts = {name: table[name] * scale for name in AMOUNTS if name in table}
        return table.assign(instrument=self.label + table["instrument"].astype(str), **amounts)

    @property
    def label(self) -> str:
        """What its instruments' names start with, in the mix's tables."""
        return f"{self.name}: "

    @property
    def place(self) -> str:
        """Of its copy, within the mix's folder. A run that is tuned again gets another."""
        return f"{MEMBERS}/{self.name}-{self.run.run_id}"

    def keep_in(self, mix: Path) -> None:
        """A copy, so that the mix outlives the run's own folder."""
        folder, copies = mix / self.place, self.run.record["data"].get("copy", {})
        if folder.resolve() == self.run.folder.resolve():
            return
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for file in [copies] if isinstance(copies, str) else copies.values():
                shutil.copyfile(self.run.folder / file, folder / file)
            write_csv(folder / EQUITY, self.run.curves.astype({"time": "M8[ns]"}))
            self.run.copy_record_to(folder)
