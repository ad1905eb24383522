"""Names that people type or paste: of teams, markets and symbols."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A word processor's apostrophes and dashes, and the marks that a copied page carries unseen.
_AS_TYPED = str.maketrans("\u2018\u2019\u2010\u2013\u2014", "''---", "\x00\u200b\ufeff")


def as_typed(name: str) -> str:
    """With plain letters, punctuation and single spaces, and no full stop at the end."""
    plain = name if name.isascii() else unicodedata.normalize("NFKC", name).translate(_AS_TYPED)
    return " ".join(plain.split()).rstrip(".\x00")


def spelled_alike(names: NDArray[Any]) -> NDArray[Any]:
    """Each name as it was first spelled, so that one pasted row does not make a second team or market."""
    codes, distinct = pd.factorize(names)
    # One word may be an id, whose case counts.
    keys = [key.casefold() if " " in key else key for key in map(as_typed, distinct)]
    first = dict(zip(reversed(keys), reversed(distinct), strict=True))
    if len(first) == len(keys):
        return names
    return np.asarray(np.array([first[key] for key in keys], dtype=object)[codes])
