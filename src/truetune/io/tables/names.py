"""Column names, compared without regard to case, spacing or punctuation."""

import re
from functools import lru_cache


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """'Adj. Close', '<ADJ_CLOSE>' and 'adjClose' all give 'adjclose'."""
    return re.sub(r"[\W_]+", "", name.casefold())


def snake_case(name: str) -> str:
    """'Volume MA' gives 'volume_ma', 'tradeCount' gives 'trade_count' and 'Change %' gives 'change_pct'."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("%", " pct ")
    return "_".join(re.findall(r"[^\W_]+", words.lower()))
