"""Which pieces belong to one security, and which of those the user asked for."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from truetune.core.errors import DataError, unknown
from truetune.venues.bars.reading.sources import Piece
from truetune.venues.bars.reading.vendors import SHARE_SERIES

Listing = tuple[str, str]  # a symbol and a series, as written


def name_securities(pieces: Sequence[Piece]) -> list[Piece]:
    """A stray aapl among rows of AAPL is the same security. BCpC beside BCPC is not, nor a firm's bond."""
    listings: dict[Listing, list[Piece]] = {}
    for piece in pieces:
        listings.setdefault((piece.symbol, piece.series), []).append(piece)

    def prominence(listing: Listing) -> tuple[bool, bool, int]:
        series = listing[1]
        return series == "EQ", series in SHARE_SERIES, sum(len(piece.rows) for piece in listings[listing])

    names: dict[Listing, str] = {}
    securities: dict[str, list[Listing]] = {}  # the chief listing of each, by folded symbol
    for listing in sorted(listings, key=prominence, reverse=True):
        (symbol, series), chiefs = listing, securities.setdefault(_folded(listing[0]), [])
        same = [
            each
            for each in chiefs
            if _may_be_one(listing, each) and _agree(listings[listing], listings[each])
        ]
        if same:
            names[listing] = names[same[0]]
        else:
            names[listing] = f"{symbol}:{series}" if any(each[0] == symbol for each in chiefs) else symbol
            chiefs.append(listing)
    return [replace(piece, symbol=names[piece.symbol, piece.series]) for piece in pieces]


def _may_be_one(listing: Listing, chief: Listing) -> bool:
    is_one_series = listing[1] == chief[1] or {listing[1], chief[1]} <= {*SHARE_SERIES, ""}
    is_slip = all(name in (name.upper(), name.lower(), name.capitalize()) for name in (listing[0], chief[0]))
    return is_one_series and (is_slip or listing[0] == chief[0])


def _agree(ours: Sequence[Piece], theirs: Sequence[Piece]) -> bool:
    """Whether no time has another close in each."""
    if ours[0].layout.vendor.exact_case:
        return False
    both = _closes(ours).align(_closes(theirs), join="inner")
    return both[0].equals(both[1])


def _closes(pieces: Sequence[Piece]) -> "pd.Series[str]":
    cells = np.concatenate([piece.layout.roles["close"].take(piece.rows).text() for piece in pieces])
    closes = pd.Series(cells, np.concatenate([piece.stamps.utc for piece in pieces]), dtype="str")
    return closes[~closes.index.duplicated()]


def _folded(symbol: str) -> str:
    return unicodedata.normalize("NFKC", symbol).casefold()


def choose(pieces: Sequence[Piece], symbols: Sequence[str]) -> list[Piece]:
    """The pieces of `symbols`, whose case matters only where it tells two apart."""
    present = dict.fromkeys(piece.symbol for piece in pieces)
    by_folded = {_folded(symbol): symbol for symbol in sorted(present, reverse=True)}
    wanted = set()
    for symbol in symbols:
        if _folded(symbol) not in by_folded:
            raise DataError(f"symbols: {unknown('symbol', symbol, present)}")
        wanted.add(symbol if symbol in present else by_folded[_folded(symbol)])
    return [piece for piece in pieces if piece.symbol in wanted]
