"""Binance's spot bars, and the bars and funding of its USD-margined perpetuals."""

from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from truetune.core.errors import DownloadError
from truetune.io.downloads import Archive, Query, Report, Service, Source

_KLINE = (
    "time open high low close volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume"
)
_PAGE = 1000
_LATE_FUNDING = 5000  # milliseconds by which a payment's stamp may trail its bar's close

Parse = Callable[[list[Any]], pd.DataFrame]  # a page as a table, with `time` in milliseconds


class _Feed(NamedTuple):
    service: Service
    path: str
    query: Query
    parse: Parse
    least_gap: int  # milliseconds between rows. With 0, each page starts at the last stamp of the one before


class Binance(Source):
    name = "binance"
    intervals = tuple("1d 1m 3m 5m 15m 30m 1h 2h 4h 6h 8h 12h 3d 1w".split())  # noqa: SIM905
    earliest = date(2017, 1, 1)
    host, api, part = "https://data-api.binance.vision", "/api/v3", ""

    def connect(self) -> None:
        self._bars = self.service(self.host, per_second=5)  # a page of futures costs 5 of 2,400 a minute

    @staticmethod
    def canonical(name: str) -> str:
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
        feed = _Feed(self._bars, f"{self.api}/klines", query, finished, least_gap=1)
        self._extend(self.archive(name, self.part), feed, report)

    def _extend(self, archive: Archive, feed: _Feed, report: Report, afresh: bool = False) -> None:
        """Page forward in time. What came before a fault is kept, unless it would leave a hole."""
        start, stored, pages, path = self.start_of(archive), archive.rows, [], feed.path
        goes_on = start == archive.facts.get("start") and not afresh
        first = since = stored["time"].iloc[-1].value // 10**6 + feed.least_gap if goes_on else 1000 * start
        try:
            while page := feed.service.get(path, {**feed.query, "startTime": since, "limit": _PAGE}):
                rows = feed.parse(page)
                gaps = np.diff(rows["time"], prepend=since - feed.least_gap)
                if rows.isna().any(axis=None) or (gaps < feed.least_gap).any():
                    raise DownloadError(f"{path} gave rows that are blank or out of order; try again later")
                if rows.empty:
                    break
                pages.append(
                    rows.assign(time=pd.to_datetime(rows["time"].astype("int64"), unit="ms", utc=True))
                )
                asked, since = since, int(rows["time"].iloc[-1]) + feed.least_gap
                report((since - first) / max(self._end - first, 1), f"{pages[-1]['time'].iloc[-1]:%Y-%m-%d}")
                if len(rows) < len(page) or since == asked:
                    break
        finally:
            if pages and (goes_on or stored.empty or pages[-1]["time"].iloc[-1] >= stored["time"].iloc[0]):
                joined = pd.concat(pages).drop_duplicates()
                if len(stored):
                    joined = pd.concat([stored[~stored["time"].isin(joined["time"])], joined])
                archive.save(joined.sort_values("time", kind="stable"), start=start)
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
            payments["rate_type"] = [row.get("rateType") or "Regular" for row in page]
            return payments[payments["time"] < self._end + _LATE_FUNDING]

        # A share's dividend is a special payment, which may bear the same stamp as a regular one.
        feed = _Feed(self._funding, f"{self.api}/fundingRate", {"symbol": name}, due, least_gap=0)
        # Funding first, so that a fault never leaves bars without theirs. Format 1 may lack a dividend.
        archive = self.archive(name, "funding")
        self._extend(archive, feed, lambda _, day: report(0, f"funding {day}"), archive.facts["format"] == 1)
        super()._update(name, report)

    def study_lines(self) -> str:
        costs = f"[costs]\nfee_bps = 5  # set your own\nfunding = {self.quoted('funding')}"
        return f"data = {self.quoted('bars')}\n\n{costs}"
