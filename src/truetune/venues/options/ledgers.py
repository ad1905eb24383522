"""One detailed simulation turned into a Ledger."""

import numpy as np
import pandas as pd

from truetune.core.clock import DAY, Window
from truetune.core.ledger import Ledger
from truetune.venues.bars.account import bar_returns
from truetune.venues.options import layout, volatility
from truetune.venues.options.broker import OptionOrders, OptionRun, Wishes
from truetune.venues.options.data import OptionData
from truetune.venues.options.layout import Record, Records

SOURCES = ("index", "proxy")
_ON_A_PROXY = (
    "{:,.0f} of its trades were priced by a proxy, which makes options cheap after every calm spell. Give each "
    "symbol an index in options.iv, and keep to that index's dates with read.start and read.end."
)


def full_ledger(
    data: OptionData, plan: OptionOrders, window: Window, run: OptionRun, multiplier: float
) -> Ledger:
    twin_returns, turnover = np.zeros((2, len(data.times)))
    for symbol, (trades, _) in run.trades.items():
        own = data.periods[symbol]
        twin_returns[own] += run.tallies["exposure"][symbol] * bar_returns(data.histories[symbol])
        shares = trades["contracts"] * multiplier
        turnover[own[trades["entry"]]] += trades["traded_in"] * shares
        turnover[own[trades["exit"]]] += trades["traded_out"] * shares * (trades["reason"] != layout.EXPIRY)
    tables = [_trade_table(data, symbol, plan.wishes[symbol], *each) for symbol, each in run.trades.items()]
    table = pd.concat(tables).sort_values("entry_time", kind="stable", ignore_index=True)
    told = {
        "{:,.0f} order(s) did not fill: a sold leg had no bid, two legs fell on one strike, or account.risk "
        "bought under one lot.": run.tallies["unfilled"].sum(),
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
        interest=run.interest,
        notes=tuple(text.format(count) for text, count in told.items() if count),
        objections={"real prices": _ON_A_PROXY.format(on_a_proxy)} if on_a_proxy else {},
    )


def format_leg(leg: Record) -> str:
    return f"{leg['quantity']:+g} {'call' if leg['side'] > 0 else 'put'}"


def _trade_table(
    data: OptionData, symbol: int, wishes: Wishes, trades: Records, strikes: Records
) -> pd.DataFrame:
    history = data.histories[symbol]
    times, iv = history.time.view("M8[ns]"), history.extras[volatility.IV]
    spellings = [
        ", ".join(format_leg(leg) + " {:.10g}" for leg in wishes.legs[first:stop])
        for first, stop, _ in wishes.orders
    ]
    chosen = zip(trades["order"].tolist(), strikes[: len(trades)].tolist(), strict=True)
    legs = [spellings[order].format(*own) for order, own in chosen]
    return pd.DataFrame(
        {
            "instrument": np.full(len(trades), history.symbol, dtype=object),
            "legs": np.array(legs, dtype=object),
            "expiry": (trades["expiry"] * DAY).view("M8[ns]"),
            "entry_time": times[trades["entry"]],
            "exit_time": times[trades["exit"]],
            "contracts": trades["contracts"],
            "spot": history.extras[volatility.QUOTED][trades["entry"]],
            "iv": iv[trades["entry"]],
            "iv_source": np.array(SOURCES, dtype=object)[trades["proxy"]],
            "entry_price": trades["premium"],
            "exit_price": trades["value"],
            **{name: trades[name] for name in ("at_risk", "costs", "pnl")},
            "return_on_risk": trades["pnl"] / trades["at_risk"],
            "exit_reason": np.array(layout.EXIT_REASONS, dtype=object)[trades["reason"]],
        }
    )
