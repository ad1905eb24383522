"""One detailed simulation turned into a Ledger."""

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import DAY, Window
from truetune.core.ledger import Ledger
from truetune.venues.bars.history import bar_returns
from truetune.venues.options import layout, price_error, volatility
from truetune.venues.options.broker import OptionRun
from truetune.venues.options.data import OptionData
from truetune.venues.options.layout import Record, Records

SOURCES = ("index", "proxy")
_ON_A_PROXY = (
    "{:,.0f} of its trades were priced by a proxy, which makes options cheap after every calm spell. Give each "
    "symbol an index in options.iv, and keep to that index's dates with read.start and read.end."
)
_UNFILLED = (
    "{{:,.0f}} order(s) did not fill: {}a sold leg had no bid, two legs fell on one strike, or account.risk bought "
    "under one lot."
)
_ESTIMATED = (
    "On {:.1%} of the days held a leg had no quote, and was marked at its neighbours' or its last volatility."
)
_IN_A_HOLE = (
    "{:,.0f} trade(s) expired in a hole in the data, and were closed at their last marks. To settle them, `data` "
    "needs the underlying's bars for those days."
)


def full_ledger(
    data: OptionData, window: Window, run: OptionRun, multiplier: float, cash_rates: Floats | None
) -> Ledger:
    twin_returns, turnover = np.zeros((2, len(data.times)))
    error = 0.0
    for symbol, (trades, legs) in run.trades.items():
        own = data.periods[symbol]
        twin_returns[own] += run.tallies["exposure"][symbol] * bar_returns(data.histories[symbol])
        shares = trades["contracts"] * multiplier
        if not data.chains:
            error += float(price_error.of_trades(trades, legs, data.histories[symbol].time) @ shares)
        turnover[own[trades["entry"]]] += trades["traded_in"] * shares
        turnover[own[trades["exit"]]] += trades["traded_out"] * shares * (trades["reason"] != layout.EXPIRY)
    tables = [_trade_table(data, symbol, own, legs[:, 0]) for symbol, (own, legs) in run.trades.items()]
    table = pd.concat(tables).sort_values("entry_time", kind="stable", ignore_index=True)
    unlisted = "no strike near a leg's delta was quoted, " if data.chains else ""
    told = {
        _UNFILLED.format(unlisted): run.tallies["unfilled"].sum(),
        _ESTIMATED: run.tallies["estimates"].sum() / max(run.tallies["marks"].sum(), 1),
        "Exits waited {:,.0f} day(s) in all for every leg to be quoted.": run.tallies["waits"].sum(),
        _IN_A_HOLE: run.tallies["holes"].sum(),
        "{:,.2f} of the profit is interest on idle cash.": run.interest.sum(),
        "The account was ruined and stopped trading.": run.figures["ruined"],
    }
    on_a_proxy = run.figures["proxy_trades"]
    return Ledger(
        times=data.times[window.periods],
        periods_per_year=data.periods_per_year,
        equity=run.equity,
        figures=run.figures,
        trades=table,
        twin_returns=twin_returns[window.periods] + run.interest / run.equity[0],
        turnover=turnover[window.periods],
        bets=table.groupby("expiry")["pnl"].sum().to_numpy(),  # one move of the market decides them all
        compounding=False,
        price_error=error / run.equity[0],
        interest=run.interest,
        cash_rates=cash_rates,
        notes=tuple(text.format(count) for text, count in told.items() if count),
        objections={"real prices": _ON_A_PROXY.format(on_a_proxy)} if on_a_proxy else {},
    )


def format_leg(leg: Record) -> str:
    return f"{leg['quantity']:+g} {'stock' if leg['is_stock'] else 'call' if leg['side'] > 0 else 'put'}"


def _trade_table(data: OptionData, symbol: int, trades: Records, filled: Records) -> pd.DataFrame:
    history = data.histories[symbol]
    times, iv = history.time.view("M8[ns]"), history.extras[volatility.IV]
    spellings = {
        order: ", ".join(
            format_leg(leg) + ("" if leg["is_stock"] else f" {{{at}:.10g}}")
            for at, leg in enumerate(filled[first])
            if leg["quantity"]
        )
        for order, first in zip(*np.unique(trades["order"], return_index=True), strict=True)
    }
    chosen = zip(trades["order"].tolist(), filled["strike"].tolist(), strict=True)
    legs = [spellings[order].format(*own) for order, own in chosen]
    sources, roots = np.array(SOURCES, dtype=object)[trades["proxy"]], {}
    if data.chains:
        names = np.array([name or history.symbol for name in data.chains[symbol].roots], dtype=object)
        first_option = filled["root"][np.arange(len(trades)), filled["is_stock"].argmin(axis=1)]
        sources[:], roots = "quotes", {"root": names[first_option]}
    return pd.DataFrame(
        {
            "instrument": np.full(len(trades), history.symbol, dtype=object),
            "legs": np.array(legs, dtype=object),
            **roots,
            "expiry": (trades["expiry"] * DAY).view("M8[ns]"),
            "entry_time": times[trades["entry"]],
            "exit_time": times[trades["exit"]],
            "contracts": trades["contracts"],
            "spot": history.extras[volatility.QUOTED][trades["entry"]],
            "iv": iv[trades["entry"]],
            "iv_source": sources,
            "entry_price": trades["premium"],
            "exit_price": trades["value"],
            **{name: trades[name] for name in ("at_risk", "costs", "pnl")},
            "return_on_risk": trades["pnl"] / trades["at_risk"],
            "exit_reason": np.array(layout.EXIT_REASONS, dtype=object)[trades["reason"]],
        }
    )
