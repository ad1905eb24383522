"""How much of the market's volume a strategy takes, and how much capital it could trade."""

import numpy as np

from truetune.core.ledger import Ledger
from truetune.venues.bars.data import BarData
from truetune.venues.bars.history import usual_moves
from truetune.venues.bars.layout import Records


def volumes_at(data: BarData, rows: np.ndarray) -> np.ndarray:
    """NaN where a bar has none, or the symbol has no bar."""
    volumes = np.concatenate([*(history.volume for history in data.histories), [np.nan]])[rows]
    return np.where(volumes > 0, volumes, np.nan)


def capacity_figures(data: BarData, fills: Records, ledger: Ledger) -> dict[str, float]:
    """`volume_share` is the most that one fill took of its bar. At `capacity`, impact has used up the edge.

    By the square-root law, a fill moves the price by a bar's usual move times the root of its share of the volume.
    So the cost, as a share of equity, grows with the root of the capital.
    """
    assert ledger.fills is not None
    shares = ledger.fills["volume_share"].to_numpy()
    if np.isnan(shares).all():
        return {}
    moves = np.concatenate([usual_moves(history) for history in data.histories])[fills["row"]]
    capital = np.maximum(ledger.capital[fills["period"]], 1e-300)
    impact = float(np.nansum(fills["value"] / capital * moves * np.sqrt(shares)))
    traded = (ledger.pnl - ledger.interest) / np.maximum(ledger.capital, 1e-300)
    edge = max(min(float(ledger.lead.sum()), float(traded.sum())), 0.0)
    figures = {"volume_share": float(np.nanmax(shares))}
    return figures | ({"capacity": float(ledger.equity[0]) * (edge / impact) ** 2} if impact > 0 else {})
