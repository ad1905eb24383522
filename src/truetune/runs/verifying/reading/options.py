"""What a user may say about an export, and the names that exports give their columns."""

import re
from typing import Annotated, Literal

from pydantic import Field

from truetune.core.arrays import Ints, Times
from truetune.core.errors import DataError
from truetune.io.tables import (
    Column,
    Spelling,
    TextTable,
    holds_clocks,
    holds_dates,
    name_key,
    read_times,
    snake_case,
)
from truetune.io.tables.table import column_roles
from truetune.io.tables.times import off_midnight
from truetune.runs.verifying.reading.statements import table_in

# For each role, the names that stand for it, the likeliest first. "%" is spelled "pct".
_NAMES = {
    "time": "datetime dateandtime date time timestamp tradedate transactiondate executiontime transactiontime "
    "activitydate rundate eventdate matchdate reportdate day month period datum",
    "entry_time": "entrytime entrytimestamp entrydate opentime opendate openingtime opened openeddate dateopened "
    "dateacquired buydate dtopen datein placed betplaced placeddate dateplaced",
    "exit_time": "exittime exittimestamp exitdate closetime closedate closingtime closed closeddate dateclosed "
    "datesold selldate dtclose dateout settled settleddate datesettled settledtime",
    "entry_bar": "entrybar entryidx",
    "exit_bar": "exitbar exitidx",
    "instrument": "symbol ticker pair instrument item asset contract product column market",
    "side": "side type bidtype bettype action buysell transcode longshort backlay direction isshort",
    "size": "size quantity qty units shares contracts volume lots positionsizeqty sizeqty filledqty amount",
    "value": "positionsizevalue sizevalue notional proceeds",
    "multiplier": "multiplier mult pointvalue",
    "price": "price tprice tradeprice fillprice avgprice averageprice executionprice",
    "entry_price": "entryprice avgentryprice openprice openingprice openrate buyprice pricein entry",
    "exit_price": "exitprice avgexitprice closeprice closingprice closerate sellprice priceout exit",
    "pnl": "netpl netpnl netprofit netprofitloss pnlcomm pnlnet profitabs realizedpl realisedpl fifopnlrealized pnl "
    "pl pandl profitloss profitandloss gainloss realizedgainloss realizedpnl realisedpnl realizedprofit closedpnl "
    "dailypnl dailypl profit winloss",
    "trade_return": "returnpct profitratio netplpct netpnlpct pnlpct plpct profitpct return ret",
    "trade": "trade tradenumber tradeno",
    "currency": "currency currencyprimary",
    "odds": "avgoddsmatched pricematched oddstaken odds decimalodds americanodds betodds pricetaken oddsreq",
    "stake": "stake sizesettled wager staked betamount betsize risk",
    "result": "result outcome betoutcome won win wl winlose status",
    "payout": "payout returns return returned winnings",
    "event": "event match fixture race game marketid market",
    "selection": "selection runner horse pick description bet",
    "returns": "strategyreturns strategyreturn strategyret netreturns netreturn portfolioreturns portfolioreturn "
    "dailyreturns dailyreturn dailyreturnpct monthlyreturn monthlyreturnpct returns return returnpct returnspct "
    "logreturns logreturn ret pctchange",
    "equity": "equity equitycurve portfoliovalue accountvalue netliquidation netassetvalue nav totalvalue "
    "balance endingbalance bankroll bank value",
    "cumulative": "cumulativepl cumulativepnl cumpnl cumulativeprofit cumprofit cumulativereturns cumulativereturn "
    "cumreturns cumreturn cumret cumulativereturnpct",
    "flow": "netdeposits netdeposit depositswithdrawals deposits deposit cashflow netflow flow flows contributions",
    "benchmark": "benchmark benchmarkreturns benchmarkreturn benchmarkvalue marketreturns marketreturn buyandhold "
    "buyhold adjclose close",
    "position": "position exposure weight",
    "trial": "trial trialid strategy variant run params",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
FEES = ["commission", "commissions", "commfee", "feescomm", "ibcommission", "fee", "fees", "taxes", "costs"]
FEES += ["entryfees", "exitfees", "brokerage", "charges"]
KNOWN = {*FEES, *(name for names in NAMES.values() for name in names)}
_UNIT = re.compile(
    r"_(usd[tc]?|busd|eur|gbp|aud|cad|chf|jpy|inr|nzd|sek|nok|dkk|brl|hkd|btc|eth|utc|gmt|units|pts)$"
)

Kind = Literal["returns", "equity", "pnl"]


class ResultsOptions(Spelling):
    """`verify`'s `read` table."""

    columns: Annotated[dict[str, str], column_roles(NAMES, "pnl")] = Field(default_factory=dict)
    kind: Kind | None = None  # of columns whose names do not tell
    unit: Literal["fraction", "percent"] | None = None  # of returns

    def wanted_part(self, text: str) -> str:
        return table_in(text)


def plain_name(column: Column) -> str:
    """'Net P&L USDT' and 'Net P&L (£)' give 'netpl'."""
    return name_key(_UNIT.sub("", snake_case(column.name)))


class Roles:
    """Which column of a table plays each role."""

    def __init__(self, table: TextTable, options: ResultsOptions) -> None:
        self.table, self.options = table, options
        self._given = {role: table.column(name) for role, name in options.columns.items()}
        self._by_name: dict[str, list[Column]] = {}
        for column in table.columns:
            if column not in self._given.values() and column.first() is not None:
                self._by_name.setdefault(plain_name(column), []).append(column)

    def named(self, names: list[str]) -> list[Column]:
        """In the order of `names`. Empty columns, and those that the user gave a role, are passed over."""
        return [column for name in names for column in self._by_name.get(name, ())]

    def all(self, role: str) -> list[Column]:
        return [self._given[role]] if role in self._given else self.named(NAMES[role])

    def get(self, role: str) -> Column | None:
        return next(iter(self.all(role)), None)

    def has(self, *roles: str) -> bool:
        return all(map(self.all, roles))

    def was_given(self, role: str) -> bool:
        return role in self._given

    def need(self, role: str, what: str) -> Column:
        if (column := self.get(role)) is None:
            names = ", ".join(repr(each.name) for each in self.table.columns[:15])
            raise DataError(
                f"{self.table.source} has no column for {what} (it has {names}); name one with "
                f'--column {role}=NAME, or read={{"columns": {{"{role}": NAME}}}}'
            )
        return column

    def of_rows(self, rows: Ints) -> "Roles":
        return Roles(self.table.take(rows), self.options)

    def stamps(self) -> list[Column]:
        """The columns of dates that are named as neither an entry's nor an exit's."""
        if self.was_given("time"):
            return self.all("time")
        named = [each for each in self.all("time") if not _is_clock(each) and not _are_counts(each)]
        taken = [*self.all("entry_time"), *self.all("exit_time")]
        return named or [each for each in self.table.columns if holds_dates(each) and each not in taken][:1]

    def times(self, column: Column) -> Times:
        """In UTC. A time of day in the next column is joined on. Plain dates stay as they are written."""
        following = self.table.columns[self.table.columns.index(column) + 1 :][:1]
        clock = next((each for each in following if _is_clock(each) and ":" not in str(column.first())), None)
        stamps = read_times(self.table, column, clock)
        return stamps.utc if off_midnight(stamps.local) else stamps.local


def _is_clock(column: Column) -> bool:
    return holds_clocks(column) and ":" in str(column.first())


def _are_counts(column: Column) -> bool:
    return bool(re.fullmatch(r"\d{1,3}(\.0)?", str(column.first())))
