"""The decision rule, the stakes, and how a bet is entered and left."""

import math
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from truetune.core.clock import parse_duration
from truetune.core.errors import unknown
from truetune.core.settings import Settings

DEFAULT_MIN_EDGE = 0.20
SELECTIONS = ("best_edge", "top_prob", "all")
BEST_EDGE, TOP_PROB, ALL, OWN = range(4)
_ENTRIES = ("once", "every", "flat")
ONCE, EVERY, FLAT = range(3)
EXITS = ("take_profit", "stop_loss", "max_hold", "exit_edge")


class Rule(NamedTuple):
    """A policy's choice of bets and stakes, as the simulator reads it."""

    selection: int
    yes: bool
    no: bool
    entry: int
    by_value: bool  # `least` is an expected value on the stake, and not an edge a share
    least: float
    min_odds: float
    max_odds: float
    stake: float
    kelly: float
    max_stake: float
    max_market_stake: float


class Policy(Settings):
    """The `[policy]` table. All but the bankroll may be searched in `[space]`."""

    # Per market: the bin and side with the best edge after fees; YES on the likeliest bin at any edge; every bet
    # that qualifies; or whatever the user's function, which is named here, stakes.
    selection: str = "best_edge"
    min_edge: float = Field(DEFAULT_MIN_EDGE, gt=-1, lt=1)
    min_ev: float | None = Field(None, ge=-1)  # chance x odds - 1, in place of `min_edge`
    min_odds: float | None = Field(None, ge=1)
    max_odds: float | None = Field(None, gt=1)
    sides: Literal["both", "yes", "no"] = "both"
    # A market is entered at the first time it qualifies; at every time; or whenever nothing is held in it.
    entry: Literal["once", "every", "flat"] = "once"
    stake: float = Field(1.0, gt=0)
    kelly: float = Field(0.0, ge=0, le=1)  # this share of the Kelly stake, in place of the flat one
    max_stake: float | None = Field(None, gt=0)
    max_market_stake: float | None = Field(None, gt=0)  # on all the bets that are open in one market
    take_profit: float | None = Field(None, gt=0)  # shares of the stake
    stop_loss: float | None = Field(None, gt=0, lt=1)
    max_hold: str | None = None
    # Sell once holding a share is worth less than this much more than selling it.
    exit_edge: float | None = Field(None, gt=-1, lt=1)
    bid_below: float | None = Field(None, ge=0, lt=1)  # rest a bid this far under the price
    bid_for: str = "6h"
    bankroll: float = Field(1000.0, gt=0)

    @field_validator("sides", "entry", mode="before")
    @classmethod
    def _any_spelling(cls, word: Any) -> Any:
        return {"back": "yes", "lay": "no"}.get(word.lower(), word.lower()) if isinstance(word, str) else word

    @field_validator("selection")
    @classmethod
    def _known_selection(cls, given: str) -> str:
        word = {"live": "best_edge", "top_bin": "top_prob"}.get(given.lower(), given.lower())
        if word not in SELECTIONS and not names_code(given):
            raise ValueError(
                f'{unknown("selection", given, SELECTIONS)} (your own is named as "file.py:function")'
            )
        return word if word in SELECTIONS else given

    @field_validator("max_hold", "bid_for")
    @classmethod
    def _duration(cls, text: str | None) -> str | None:
        if text is not None and not parse_duration(text):
            raise ValueError(f'give a time above 0, such as "6h", not {text!r}')
        return text

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.kelly and self.selection not in SELECTIONS:
            raise ValueError("your own selection gives the stakes, so kelly would do nothing; remove it")
        return self

    @property
    def exits(self) -> bool:
        return (self.take_profit, self.stop_loss, self.max_hold, self.exit_edge) != (None,) * len(EXITS)

    @property
    def rests(self) -> bool:
        return self.bid_below is not None

    def rule(self) -> Rule:
        return Rule(
            SELECTIONS.index(self.selection) if self.selection in SELECTIONS else OWN,
            self.sides != "no",
            self.sides != "yes",
            _ENTRIES.index(self.entry),
            self.min_ev is not None,
            self.min_edge if self.min_ev is None else self.min_ev,
            self.min_odds or 0.0,
            self.max_odds or math.inf,
            self.stake,
            self.kelly,
            self.max_stake or math.inf,
            self.max_market_stake or math.inf,
        )


def names_code(selection: str) -> bool:
    """As a study does, or as a record does where no file defines the code."""
    return ":" in selection or selection.startswith("<")


POLICY_NAMES = tuple(name for name in Policy.model_fields if name != "bankroll")
