"""Binance's spot bars, and the bars and funding of its USD-margined perpetuals."""

from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.downloads.archive import Archive
from truetune.core.downloads.service import Query, Service
from truetune.core.downloads.source import Report, Source
from truetune.core.errors import DownloadError

_KLINE = (
    "time open high low close volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume"
)
_PAGE = 1000
_LATE_FUNDING = 5000  # milliseconds by which a payment's stamp may trail its bar's close

Parse = Callable[[list[Any]], pd.DataFrame]  # a page as a table, with `time` in milliseconds


class Binance(Source):
    name = "binance"
    intervals = tuple("1d 1m 3m 5m 15m 30m 1h 2h 4h 6h 8h 12h 3d 1w".split())  # noqa: SIM905
    earliest = date(2017, 1, 1)
    host, api, part = "https://data-api.binance.vision", "/api/v3", ""

    def connect(self) -> None:
        self._bars = self.service(self.host, per_second=5)  # a page of futures costs 5 of 2,400 a minute

    @staticmethod
    def spelled(name: str) -> str:
        return name.upper().replace("/", "").replace("-", "")

    def update(self, name: str, report: Report) -> None:
        # By Binance's clock, read before any bar: a later time would take a forming bar for a finished one.
        self._end = 1000 * self.end_by(self._bars.get(f"{self.api}/time")["serverTime"] / 1000)
        self._update(name, report)

    def _update(self, name: str, report: Report) -> None:
        def finished(page: list[Any]) -> pd.DataFrame:
            columns = _KLINE.split()
            bars = pd.DataFrame([row[: len(columns)] for row in page], columns=columns).astype(float)
            return bars[bars.pop("close_time") < self._end]

        query = {"symbol": name, "interval": self.interval}
        self._extend(self.archive(name, self.part), self._bars, f"{self.api}/klines", query, finished, report)

    def _extend(
        self, archive: Archive, service: Service, path: str, query: Query, parse: Parse, report: Report
    ) -> None:
        """Page forward in time. What came before a fault is kept, unless it would leave a hole."""
        start, stored, pages = self.start_of(archive), archive.rows, []
        goes_on = start == archive.facts.get("start")
        first = since = stored["time"].iloc[-1].value // 10**6 + 1 if goes_on else 1000 * start
        try:
            while page := service.get(path, {**query, "startTime": since, "limit": _PAGE}):
                rows = parse(page)
                if rows.isna().any(axis=None) or (np.diff(rows["time"], prepend=since - 1) <= 0).any():
                    raise DownloadError(f"{path} gave rows that are blank or out of order; try again later")
                if len(rows):
                    pages.append(
                        rows.assign(time=pd.to_datetime(rows["time"].astype("int64"), unit="ms", utc=True))
                    )
                    since = int(rows["time"].iloc[-1]) + 1
                    report(
                        (since - first) / max(self._end - first, 1), f"{pages[-1]['time'].iloc[-1]:%Y-%m-%d}"
                    )
                if len(rows) < len(page):
                    break
        finally:
            if pages and (goes_on or stored.empty or pages[-1]["time"].iloc[-1] >= stored["time"].iloc[0]):
                joined = pd.concat([stored, *pages] if len(stored) else pages)
                archive.save(joined.drop_duplicates("time").sort_values("time"), start=start)
        if archive.rows.empty:
            raise DownloadError(f"{path} has nothing for those dates")
        if pages and archive.facts["start"] != start:
            raise DownloadError(
                f"those dates would leave a hole in {archive.path}; give a later end, or none"
            )


class BinanceFutures(Binance):
    name = "binance-futures"
    host, api, part = "https://fapi.binance.com", "/fapi/v1", "bars"

    def connect(self) -> None:
        super().connect()
        self._funding = self.service(self.host, per_second=1.5)  # 500 in five minutes

    def _update(self, name: str, report: Report) -> None:
        def due(page: list[Any]) -> pd.DataFrame:
            rates = [(row["fundingTime"], row["fundingRate"]) for row in page]
            payments = pd.DataFrame(rates, columns=["time", "funding_rate"]).astype(float)
            return payments[payments["time"] < self._end + _LATE_FUNDING]

        # Funding first, so that a fault never leaves bars without theirs.
        archive, path = self.archive(name, "funding"), f"{self.api}/fundingRate"
        self._extend(
            archive, self._funding, path, {"symbol": name}, due, lambda _, day: report(0, f"funding {day}")
        )
        super()._update(name, report)

    def study_lines(self) -> str:
        costs = f"[costs]\nfee_bps = 5  # set your own\nfunding = {self.quoted('funding')}"
        return f"data = {self.quoted('bars')}\n\n{costs}"
