"""Which fee a table pays, and Kalshi's and Polymarket's curves: rate x contracts x price x (1 - price)."""

from typing import Any

import numpy as np

from truetune.core.arrays import Floats, Times
from truetune.core.clock import parse_time
from truetune.core.costs import BASIS_POINT, CostModel
from truetune.core.errors import InputError, unknown

KALSHI_RATE = 0.07
_MAKERS_SHARE = 0.25  # of the taker's rate, on those of Kalshi's series that charge makers
# Each category's rate before and from the change. Sports once paid 0.03; with no date for that, they pay more.
_POLYMARKET_CHANGE = parse_time("2026-11-21")
_POLYMARKET = {
    "crypto": (0.07, 0.01),
    "short_bitcoin": (0.07, 0.05),  # the 5- and 15-minute markets
    **dict.fromkeys(("sports", "combos", "other"), (0.05, 0.05)),
    **dict.fromkeys(("economics", "culture", "weather"), (0.05, 0.01)),
    **dict.fromkeys(("finance", "tech", "elections"), (0.04, 0.05)),
    **dict.fromkeys(("politics", "mentions"), (0.04, 0.01)),
    "geopolitics": (0.0, 0.0),
}
_WEATHER_FREE_UNTIL = parse_time("2026-03-30")

KALSHI = CostModel(fee_curve="kalshi")
# Where the venue is not known: the dearest curve, or the highest usual base rate on Betfair.
CAUTIOUS_CURVE, CAUTIOUS_COMMISSION = CostModel(fee_rate=KALSHI_RATE), CostModel(commission=0.07)
_FEES = ("fee_bps", "fee_curve", "fee_rate", "commission")
_WITHOUT_A_BOOK = {"half_spread": 0.01, "price_floor": 0.02}


def _names_a_fee(costs: CostModel) -> bool:
    return any(getattr(costs, name) is not None for name in costs.model_fields_set.intersection(_FEES))


def is_cautious(costs: CostModel, usual_fee: CostModel) -> bool:
    return usual_fee in (CAUTIOUS_CURVE, CAUTIOUS_COMMISSION) and not _names_a_fee(costs)


def charged(costs: CostModel, usual_fee: CostModel) -> CostModel:
    """The study's costs, completed. Any named fee replaces a cautious one, but only another curve replaces Kalshi's."""
    whole = costs.over(CostModel() if _names_a_fee(costs) and not usual_fee.fee_curve else usual_fee)
    unset = {name: value for name, value in _WITHOUT_A_BOOK.items() if getattr(whole, name) is None}
    values: dict[str, Any] = dict(whole) | unset
    return CostModel.model_construct(whole.model_fields_set, **values)


def check_fee_category(costs: CostModel) -> None:
    if costs.fee_category and costs.fee_curve != "polymarket":
        raise InputError('costs.fee_category needs fee_curve = "polymarket"')
    if costs.fee_category and costs.fee_category not in _POLYMARKET:
        raise InputError(f"costs.fee_category: {unknown('category', costs.fee_category, _POLYMARKET)}")


def quote_rates(costs: CostModel, times: Times, stored: Floats) -> Floats:
    """The study's own rate goes before a table's column. A blank in that column is not free."""
    if costs.fee_rate is not None or np.isnan(stored).all():
        return curve_rates(costs, times)
    return np.where(np.isnan(stored), curve_rates(costs, times) if costs.fee_curve else KALSHI_RATE, stored)


def curve_rates(costs: CostModel, times: Times) -> Floats:
    """The rate in force at each time."""
    if costs.fee_rate is not None or costs.fee_curve is None:
        return np.full(len(times), costs.fee_rate or 0.0)
    if costs.fee_curve == "kalshi":
        return np.full(len(times), KALSHI_RATE)
    rates = np.where(times < _POLYMARKET_CHANGE, *_POLYMARKET[costs.fee_category or "other"])
    return np.where((costs.fee_category == "weather") & (times < _WEATHER_FREE_UNTIL), 0.0, rates)


def maker_fees(costs: CostModel, taker_rates: Floats) -> tuple[float, Floats]:
    """A resting order's flat fee, and its rates on the curve."""
    flat = costs.fee if costs.maker_bps is None else costs.maker_bps * BASIS_POINT
    if costs.maker_rate is not None:
        return flat, np.full(len(taker_rates), costs.maker_rate)
    return flat, taker_rates * (0.0 if costs.fee_curve == "polymarket" else _MAKERS_SHARE)


def fee_step(costs: CostModel) -> float:
    """What an order's curve fee is rounded up to a multiple of; 0 for no rounding."""
    if costs.fee_rounding is not None:
        return costs.fee_rounding
    return 0.01 if costs.fee_curve == "kalshi" else 0.0
