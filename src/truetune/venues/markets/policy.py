"""The decision rule and the stakes."""

from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from truetune.core.settings import Settings

DEFAULT_MIN_EDGE = 0.20


class Rule(NamedTuple):
    """A policy as the simulator reads it."""

    top_bin: bool
    yes: bool
    no: bool
    once: bool
    min_edge: float
    stake: float
    kelly: float


class Policy(Settings):
    """The `[policy]` table. All but the bankroll may be searched in `[space]`."""

    # Per market: the bin and side with the best edge after fees, or YES on the likeliest bin at any edge.
    selection: Literal["best_edge", "top_prob"] = "best_edge"
    min_edge: float = Field(DEFAULT_MIN_EDGE, gt=-1, lt=1)
    sides: Literal["both", "yes", "no"] = "both"
    entry: Literal["once", "every"] = "once"  # a market, at the first time it qualifies; or at every time
    stake: float = Field(1.0, gt=0)
    kelly: float = Field(0.0, ge=0, le=1)  # this share of the Kelly stake, in place of the flat one
    bankroll: float = Field(1000.0, gt=0)

    @field_validator("selection", "sides", "entry", mode="before")
    @classmethod
    def _any_spelling(cls, word: Any) -> Any:
        if not isinstance(word, str):
            return word
        return {"live": "best_edge", "top_bin": "top_prob"}.get(word.lower(), word.lower())

    def rule(self) -> Rule:
        top_bin, once = self.selection == "top_prob", self.entry == "once"
        return Rule(
            top_bin, self.sides != "no", self.sides != "yes", once, self.min_edge, self.stake, self.kelly
        )


POLICY_NAMES = tuple(name for name in Policy.model_fields if name != "bankroll")
