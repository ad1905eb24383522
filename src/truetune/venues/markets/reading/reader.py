"""From a path or a DataFrame to a checked panel."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats, Ints
from truetune.core.clock import YEAR, format_time
from truetune.core.costs import CostModel
from truetune.core.errors import DataError
from truetune.io.tables import (
    NO_TIME,
    name_key,
    peek,
    read_source,
)
from truetune.venues.markets.data import FAIR, VOID, Contracts, Panel, Quotes, run_starts
from truetune.venues.markets.fees import CAUTIOUS_COMMISSION, CAUTIOUS_CURVE, KALSHI
from truetune.venues.markets.price_features import PRICE_FEATURES, fair_prices, price_features
from truetune.venues.markets.reading import football
from truetune.venues.markets.reading.closing import closing_chances, closing_prices
from truetune.venues.markets.reading.columns import panel_rows
from truetune.venues.markets.reading.lines import with_lines
from truetune.venues.markets.reading.options import (
    DETAILS,
    GOALS,
    KNOWN,
    PRICES,
    ReadSettings,
    Unit,
    has_roles,
)
from truetune.venues.markets.reading.prices import in_share_prices, unit_of
from truetune.venues.markets.reading.results import (
    Field,
    each_distinct,
    identity,
    read_payouts,
    shares_at_stake,
    with_places,
)
from truetune.venues.markets.reading.rows import DETAIL, FEATURE, RESULT, QuoteRows, coded
from truetune.venues.markets.reading.timing import at_decisions, in_snapshots, with_settlement

_SAMPLED_MARKETS = 200  # enough to tell that two panels overlap
_KALSHI_TICKER = re.compile(r"KX[A-Z0-9]+-")


def is_panel(source: Any) -> bool:
    keys = peek(source)
    return has_roles(keys) or football.is_football(keys)


def _rows(source: Any, settings: ReadSettings, until: int | None) -> tuple[QuoteRows, bool]:
    """All rows in order of time, market and bin, with a number for each market and contract."""
    is_football = settings.read.columns.keys() <= {"closing"} and football.is_football(peek(source))
    read = football.football_rows if is_football else panel_rows
    spelling = football.FootballSpelling(**settings.read.model_dump()) if is_football else settings.read
    tables = read_source(source, "the panel", spelling, KNOWN | football.KNOWN)
    files = [read(table, settings) for table in tables]
    rows = football.joined_seasons(files, settings, until) if is_football else QuoteRows.join(files)
    for role in (role for role in ("market", "bin", "time") if role in rows):
        is_blank = rows[role] == (NO_TIME if role == "time" else "")
        rows.refuse(is_blank, role, "is not allowed; fill it in or remove the row")
    rows = with_lines(rows) if "line" in rows and not is_football else rows
    market = coded(rows["market"])[0]
    bins = each_distinct(identity, rows["bin"]) if "bin" in rows else np.full(len(rows), "yes", object)
    label, labels = coded(bins)
    contract = np.unique(market * len(labels) + label, return_inverse=True)[1]
    rows = rows.adding(
        market_code=market, contract=contract, label=labels[label], listed_at=np.arange(len(rows))
    )
    return rows.take(np.lexsort((contract, rows["time"]))), is_football


def _without_repeats(rows: QuoteRows) -> QuoteRows:
    again = np.flatnonzero((np.diff(rows["time"]) == 0) & (np.diff(rows["contract"]) == 0)) + 1
    for name in (name for name in rows.columns if name in PRICES or name.startswith(FEATURE)):
        if not (same := np.isclose(rows[name][again], rows[name][again - 1], 0, 0, equal_nan=True)).all():
            row = again[same.argmin()]
            mend = (
                "remove one, or give their times of day" if "bin" in rows else "if these are bins, map `bin`"
            )
            raise DataError(
                f"{rows.place(row)} and {rows.place(row - 1)} quote {rows['market'][row]!r}, bin "
                f"{rows['label'][row]!r}, at the same time with a different {name.removeprefix(FEATURE)}; {mend}"
            )
    return rows.take(np.delete(np.arange(len(rows)), again)) if len(again) else rows


def _read(source: Any, settings: ReadSettings, until: int | None) -> tuple[Panel, dict[str, Any]]:
    given, is_football = _rows(source, settings, until)
    firsts = np.unique(given["contract"], return_index=True)[1]
    market, is_place = given["market_code"][firsts], settings.read.market == "place"
    payout, notes = read_payouts(given, market, given["label"][firsts], is_place)
    rows = _without_repeats(given.adding(payout=payout[given["contract"]]))
    left_out = {"repeat another": len(given) - len(rows)}
    stated = settings.read.prices
    unit: Unit = (
        "odds" if is_football or stated == "american" or stated == "fractional" else stated or unit_of(rows)
    )
    rows, crossed = in_share_prices(rows, unit)
    rows = with_places(rows) if is_place else rows.adding(places=np.ones(len(rows)))
    rows = rows.adding(at_stake=shares_at_stake(given)[rows["contract"]])
    closing = None
    if "closing" in rows and not np.isnan(quoted := closing_prices(rows, unit)).all():
        places = rows["places"][np.unique(rows["contract"], return_index=True)[1]]
        closing, closing_notes = closing_chances(quoted, payout, market, places, settings.margin)
        notes += [f"Closing prices are read from {rows.names['closing']}.", *closing_notes]
    rows, settlement_notes = with_settlement(rows, settings)
    late = rows["time"] > np.minimum(rows["close"], rows["settled"])
    left_out["come after their market closed or settled"] = int(late.sum())
    field, rows = Field.of(rows), rows.take(~late)
    if settings.decide_at and len(rows):
        rows = at_decisions(rows, settings)
    left_out["have no price"] = int(np.isnan(rows["price"]).sum())
    rows = rows.take(~np.isnan(rows["price"]) & (True if until is None else rows["time"] <= until))
    notes += [f"{count:,} quotes {why}, and are left out." for why, count in left_out.items() if count]
    if not len(rows):
        raise DataError(f"no quote is left to trade. {' '.join(notes)}")
    if is_football:
        notes += football.stale_notes(given, settings)
    if crossed:
        notes.append(f"{crossed:,} quotes have a bid above the ask, and cannot be traded.")
    if unit != "probability":
        laid = "" if unit == "cents" or rows["bid"].any() else "; with no lay odds, only YES can be bought"
        odds = "American or fractional odds" if rows.converted.intersection(PRICES) else "decimal odds"
        notes.insert(0, f"Prices are read as {'cents' if unit == 'cents' else odds}{laid}.")
    count = len(given) // football.rows_a_match(settings) if is_football else len(given)
    facts = {"rows": count, "prices": unit, "columns": given.names}
    rows = rows if settings.decide_at else in_snapshots(rows)
    panel = _panel(rows, field, closing, settings, [*notes, *settlement_notes])
    usual_fee = football.usual_fee(settings) if is_football else _usual_fee(rows, unit)
    objections = {} if "line" in rows else _objections(panel, unit)  # a push is no non-runner
    return replace(panel, usual_fee=usual_fee, in_odds=unit == "odds", objections=objections), facts


def _usual_fee(rows: QuoteRows, unit: Unit) -> CostModel:
    ids = [role for role in ("market", "bin") if role in rows]
    if any(
        name_key(rows.names[role]) in ("eventticker", "marketticker") or _KALSHI_TICKER.match(rows[role][0])
        for role in ids
    ):
        return KALSHI
    if not np.isnan(rows.numbers("fee_rate")).all():
        return CostModel()
    if rows.converted.intersection(PRICES) and not rows["bid"].any():
        return CostModel()  # only bookmakers quote so, and their margin is in their odds
    return CAUTIOUS_COMMISSION if unit == "odds" else CAUTIOUS_CURVE


def _objections(panel: Panel, unit: Unit) -> dict[str, str]:
    """Where each runner is a market of its own, as for a place, nothing tells how far a non-runner cuts the rest."""
    contracts = panel.contracts
    alone = np.bincount(contracts.market)[contracts.market] == 1
    void, ran = (
        contracts.group[alone & which] for which in (contracts.payout == VOID, contracts.payout >= 0)
    )
    if unit != "odds" or not (groups := len(np.intersect1d(void, ran))):
        return {}
    why = (
        f"{groups:,} groups of one-runner markets had a non-runner, and the others' odds are not reduced for it. "
        'Map `market` to the race, with read.market = "place" if it pays several places.'
    )
    return {"non-runners": why}


def _named(rows: QuoteRows, roles: tuple[str, ...], prefix: str) -> dict[str, Any]:
    """The columns that play these roles, and the study's own that bear the prefix."""
    names = [name for name in rows.columns if name in roles or name.startswith(prefix)]
    return {name.removeprefix(prefix): rows[name] for name in names}


def _panel(
    rows: QuoteRows, field: Field, closing: Floats | None, settings: ReadSettings, notes: list[str]
) -> Panel:
    firsts, contract = np.unique(rows["contract"], return_index=True, return_inverse=True)[1:]
    each = rows.take(firsts)
    market = np.unique(each["market_code"], return_inverse=True)[1]
    group = (
        coded(np.where(each["group"] == "", each["market"], each["group"]))[0] if "group" in rows else market
    )
    contracts = Contracts(
        market,
        each["market"],
        each["bin" if "bin" in rows else "label"],
        group,
        each["payout"],
        each["settled"],
        each["contract_id"] if "contract_id" in rows else np.full(len(each), "", object),
        each["closes"],
        each["close"],
        each["places"],
        each["at_stake"],
        each["listed_at"],
        None if closing is None else closing[each["contract"]],
        _named(each, (*DETAILS, "line"), DETAIL),
        {name: _last_given(values, contract) for name, values in _named(rows, GOALS, RESULT).items()},
    )
    own = [name for name in rows.columns if name.startswith(FEATURE)]
    names = [name.removeprefix(FEATURE) for name in own]
    if taken := [name for name in names if name in PRICE_FEATURES]:
        mend = "drop it and set price_features = true"
        raise DataError(f"features: {taken[0]!r} is one of the price features; {mend}")
    snapshots, times = run_starts(rows["time"], rows["market_code"]), np.unique(rows["time"])
    fair = fair_prices(rows["price"], rows["bid"], snapshots, settings.margin, rows["places"])
    derived = price_features(rows["price"], rows["ask"], rows["bid"], contract, fair)
    numbers = {name: rows.numbers(name) for name in (*PRICES, "ask_size", "bid_size", "fee_rate")}
    features = np.column_stack([*(rows[name] for name in own), derived])
    odds_kept = field.odds_kept(rows, snapshots, fair)
    quotes = Quotes(rows["time"], contract, features=features, odds_kept=odds_kept, **numbers)
    if reduced := len(np.unique(rows["market_code"][odds_kept < 1])):
        notes.append(f"In {reduced:,} markets a non-runner reduces the odds taken before it left.")
    if group.max() < market.max():
        notes.append(
            f"Bets on markets with the same {rows.names['group']} count as one, and are redrawn together."
        )
    markets = pd.unique(each["market"])
    sample = tuple(markets[np.argsort(pd.util.hash_array(markets))[:_SAMPLED_MARKETS]])
    per_year = (len(times) - 1) * YEAR / float(times[-1] - times[0]) if len(times) > 1 else 365.0
    guessed = len(np.unique(rows["market_code"][rows["guessed"]]))
    panel = Panel(quotes, contracts, (*names, *PRICE_FEATURES), per_year, sample, guessed_settlements=guessed)
    if panel.is_scattered:
        notes.append("Most times quote only some of a market's bins. Set decide_at to see the bins together.")
    return replace(panel, notes=tuple(notes))


def _last_given(values: Floats, contract: Ints) -> Floats:
    return np.asarray(pd.Series(values).groupby(contract).last(), np.float64)


def read_panel(source: Any, settings: ReadSettings, until: int | None = None) -> Panel:
    return _read(source, settings, until)[0]


def check_panel(source: Any, settings: ReadSettings) -> dict[str, Any]:
    panel, facts = _read(source, settings, None)
    closing = panel.contracts.closing
    sums = np.add.reduceat(panel.quotes.price, panel.snapshots[:-1])[np.diff(panel.snapshots) > 1]
    return {
        "venue": "markets",
        **facts,
        "first_timestamp": format_time(panel.times[0]),
        "last_timestamp": format_time(panel.times[-1]),
        "quotes": len(panel.payout),
        "decision_times": len(panel.times),
        "markets": int(panel.market.max()) + 1,
        "bins": len(panel.contracts.market),
        "winning_bins": int(np.count_nonzero(panel.contracts.payout > 0)),
        "mean_price": round(float(panel.quotes.price.mean()), 6),
        "median_price_sum": round(float(np.median(sums)), 6) if len(sums) else None,
        "bins_with_a_close": None if closing is None else int(np.count_nonzero(closing[:, FAIR] >= 0)),
        "features": list(panel.feature_names[: -len(PRICE_FEATURES)]),
        "notes": list(panel.notes),
    }
