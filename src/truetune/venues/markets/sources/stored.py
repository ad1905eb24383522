"""The file of a series of events: its quotes, their contracts' terms, and how far each event is covered."""

from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

import pandas as pd

from truetune.io.downloads.archive import Archive

FINAL = 2**62  # how far an event is covered once nothing more can come
_SAVE_EVERY = 60  # seconds at least; a kill loses only what came since
_SAVING_SHARE = 0.1  # of a download's time at most, since each save writes the whole file

FeeRates = Sequence[tuple[int, float]]  # each rate, with the time from which it holds; the first from 0


class Quote(NamedTuple):
    contract_id: str
    time: int  # by which it was known
    price: float
    bid: float
    ask: float


class FeeTerms(NamedTuple):
    contract_id: str
    market: str
    bin: str
    event: str
    close_time: int | None
    settled_at: int | None
    won: float
    likely_close: int | None  # for a contract whose close no download has seen announced
    fee_rates: FeeRates


_QUOTE = [*Quote._fields, "fee_rate"]
_CONTRACT = ["contract_id", "market", "bin", "event", "close_time", "settled_at", "won"]


class StoredPanel:
    """A stored quote and its fee rate never change, but its contract's result and dates are the latest known."""

    def __init__(self, archive: Archive, start: int) -> None:
        self._archive, self.start = archive, start
        self.covered: dict[str, list[int]] = dict(archive.facts.get("covered", {}))  # from when, up to when
        # Format 1 has one fee rate for all time, and Kalshi's expiry for its close. Such terms are fetched again.
        self.outdated = set(
            self.covered if archive.facts["format"] == 1 else archive.facts.get("outdated", ())
        )
        self._quotes: list[Quote] = []
        self._terms: list[FeeTerms] = []
        self._renewed: list[str] = []
        self._next_save = monotonic() + _SAVE_EVERY

    def reached(self, event: str) -> int:
        """The time up to which all its quotes since `start` are stored."""
        begun, reached = self.covered.get(event, (self.start, self.start))
        return self.start if begun > self.start else reached

    def add(self, event: str, reached: int, quotes: Sequence[Quote], terms: Sequence[FeeTerms]) -> None:
        self._quotes += quotes
        self._terms += terms
        self.covered[event] = [self.start, reached]
        if terms and event in self.outdated:
            self._renewed.append(event)
        if (began := monotonic()) > self._next_save:
            self.save()
            self._next_save = monotonic() + max(_SAVE_EVERY, (monotonic() - began) / _SAVING_SHARE)

    def save(self) -> None:
        if self._terms and (self._quotes or len(self._archive.rows)):
            outdated = self.outdated.difference(self._renewed)
            facts = {"start": self.start, "covered": self.covered, "outdated": sorted(outdated)}
            self._archive.save(self._joined(), **facts)
            self.outdated = outdated
        self._quotes, self._terms, self._renewed = [], [], []

    def _joined(self) -> pd.DataFrame:
        quotes = pd.DataFrame(self._quotes, columns=list(Quote._fields)).assign(fee_rate=float("nan"))
        quotes = quotes.astype({"contract_id": "str"} | dict.fromkeys(_QUOTE[2:], "float"))
        quotes["time"] = _as_times(quotes["time"])
        contracts = pd.DataFrame(self._terms).drop(columns="fee_rates")
        for column in ("close_time", "settled_at", "likely_close"):
            contracts[column] = _as_times(contracts[column])
        if len(stored := self._archive.rows):
            is_renewed = stored["event"].isin(self._renewed) & stored["contract_id"].isin(
                contracts["contract_id"]
            )
            stored = stored.assign(fee_rate=stored["fee_rate"].mask(is_renewed))
            quotes = pd.concat([stored[_QUOTE], quotes])
            known = stored[_CONTRACT].drop_duplicates("contract_id")
            announced = known[~is_renewed[known.index]].set_index("contract_id")["close_time"]
            contracts["close_time"] = contracts["close_time"].fillna(
                announced.reindex(contracts["contract_id"]).set_axis(contracts.index)
            )
            contracts = pd.concat([contracts, known], ignore_index=True).drop_duplicates("contract_id")
        contracts["close_time"] = contracts["close_time"].fillna(contracts["likely_close"])
        quotes = quotes.drop_duplicates(["contract_id", "time"]).sort_values(["time", "contract_id"])
        return self._with_fees(quotes).merge(
            contracts[_CONTRACT].drop_duplicates("contract_id"), on="contract_id"
        )

    def _with_fees(self, quotes: pd.DataFrame) -> pd.DataFrame:
        """Each quote that has no fee rate gets the one in force at its time."""
        steps = [(terms.contract_id, *step) for terms in self._terms for step in terms.fee_rates]
        fees = pd.DataFrame(steps, columns=["contract_id", "time", "in_force"])
        fees = fees.assign(time=_as_times(fees["time"])).sort_values("time", kind="stable")
        rated = pd.merge_asof(quotes, fees, on="time", by="contract_id")
        rated["fee_rate"] = rated["fee_rate"].fillna(rated.pop("in_force"))
        return rated


def _as_times(seconds: "pd.Series[float]") -> "pd.Series[pd.Timestamp]":
    return pd.to_datetime(seconds.astype(float), unit="s", utc=True).dt.as_unit("ms")
