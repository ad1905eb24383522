"""Records that keep their losses out of the column of profits, and would be read as never losing."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from truetune.core.errors import DataError
from truetune.io.tables import mostly_numbers, read_numbers
from truetune.runs.verifying.reading.options import Roles
from truetune.runs.verifying.reading.trades import words

LOST = r"l|lose|loss|lost|loser"
_LOSSES = ["loss", "losses", "lost", "amountlost"]


def with_losses(roles: Roles) -> Roles:
    """A column of losses beside one of profits becomes part of it."""
    table, profit = roles.table, roles.get("pnl")
    if profit is None or not mostly_numbers(profit) or ((gains := read_numbers(table, profit)) < 0).any():
        return roles
    if loss := next(iter(roles.named(_LOSSES)), None):
        losses = np.abs(read_numbers(table, loss))
        net = np.where(np.isnan(losses), gains, np.nan_to_num(gains) - losses)
        both = replace(profit, cells=pa.array(net, from_pandas=True))
        columns = tuple(both if each is profit else each for each in table.columns if each is not loss)
        return Roles(replace(table, columns=columns), roles.options)
    if (result := roles.get("result")) and (gains[words(result).str.fullmatch(LOST).to_numpy()] > 0).any():
        raise DataError(
            f"{table.source}, column {profit.name!r} shows a gain where {result.name!r} says that it lost; write "
            "losses with a minus sign"
        )
    return roles
