"""What looked wrong in the data, and what was done about it."""

from collections.abc import Iterable
from dataclasses import dataclass

# Each kind with what it counts and what is done about it, the gravest first.
KINDS = {
    "negative": ("bar{s} with a price below 0", "no study can span them; see start and end"),
    "suspect_jump": (
        "price jump{s} that may be a split or real",
        "a result that depends on it needs jumps set",
    ),
    "rescaled_jump": ("price jump{s} taken as a split", "earlier prices were rescaled"),
    "real_jump": ("price jump{s} as large as a split", "kept as real"),
    "restated": ("split{s} or dividend{s} shown by a reference close", "earlier prices were rescaled"),
    "roll": ("roll{s} to another contract", "earlier prices were rescaled, so that the step pays nothing"),
    "spike": ("suspect price spike{s} that reverted at once", "dropped"),
    "delisting": ("price{s} that fell to 0 at the end", "booked as a total loss"),
    "spread": ("row{s} of spreads, whose prices give no returns", "left out"),
    "duplicate": ("repeated row{s} for one bar", "dropped; the first was kept"),
    "forming": ("last bar{s} still forming", "dropped; see keep_last_bar"),
    "no_price": ("row{s} with no close above 0", "dropped"),
    "impossible": ("bar{s} with an impossible open, high or low", "only the close is used"),
    "no_open": ("bar{s} with no open, high or low", "orders there fill at the close"),
    "no_range": ("bar{s} in a file with no high or low", "stops and targets see only the open and close"),
    "padded": ("flat bar{s} with no volume", "no order fills there"),
    "dividends": ("dividend{s} that the prices seem to include", "not added again; see add_dividends"),
    "gap": ("gap{s} in time", "not filled"),
    "extreme": ("extreme move{s}", "kept as real"),
    "footer": ("last line{s} with totals, remarks or half a row", "left out"),
}


@dataclass(frozen=True)
class DataFinding:
    kind: str  # a key of KINDS
    symbol: str
    place: str  # the file and line, or the DataFrame's row
    time: str
    detail: str = ""
    count: int = 1  # above 1, it stands for the symbol's later rows of this kind too


def summarise(findings: Iterable[DataFinding]) -> list[str]:
    """One sentence for each kind of finding."""
    by_kind: dict[str, list[DataFinding]] = {kind: [] for kind in KINDS}
    for finding in findings:
        by_kind[finding.kind].append(finding)
    return [_sentence(kind, found) for kind, found in by_kind.items() if found]


def _sentence(kind: str, found: list[DataFinding]) -> str:
    count, symbols, first = sum(f.count for f in found), len({f.symbol for f in found}), found[0]
    what, action = KINDS[kind]
    what = what.format(s="s" if count > 1 else "")
    spread = f" in {symbols} symbols" if symbols > 1 else ""
    where = ", ".join(
        part for part in (f"{first.symbol} {first.time}".strip(), first.detail, first.place) if part
    )
    return f"{count:,} {what}{spread} ({'first: ' if count > 1 else ''}{where}): {action}."
