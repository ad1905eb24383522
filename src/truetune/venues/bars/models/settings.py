"""The `[learn]` table."""

from datetime import date
from typing import Any, Literal

from pydantic import Field, field_validator

from truetune.core.settings import Settings

Label = Literal["direction", "return", "barrier"]
RACE = "race"
MODEL_NAMES = ("forest", "lightgbm", "meta", "patchtst", "chronos", "linear")


class LearnSettings(Settings):
    """What is left as None depends on the model."""

    models: list[Any] | None = None  # those in a race
    features: list[Any] | None = None
    label: Label | None = None
    policy: Any = None
    every: int = Field(1, ge=1)  # bars from one decision to the next; the lengths below count decisions

    splits: Literal["walk_forward", "purged_kfold", "combinatorial"] = "walk_forward"
    folds: int | None = Field(None, ge=2)  # 5 for a k-fold, and 6 groups for combinatorial splits
    test_folds: int = Field(2, ge=1)
    embargo: int | None = Field(None, ge=0)  # by default a hundredth of the decisions

    # The past-only schedule, which also trades the hold-out whatever the `splits`.
    train: int = Field(500, ge=10)
    refit: float | None = Field(None, gt=0)  # below 1, a share of the history so far; by default kept current
    gap: int = Field(0, ge=0)
    rolling: bool = False

    monotone: dict[str, Literal[1, -1]] = Field(default_factory=dict)
    meta_features: list[Any] = Field(default_factory=lambda: ["microstructure", "volatility_ratio"])
    checkpoint: str = "amazon/chronos-bolt-base"
    checkpoint_date: date | None = None  # the last that its weights may have seen

    def described(self) -> dict[str, Any]:
        """Every key, for a record."""
        keys = dict(vars(self))
        if trained := keys.pop("checkpoint_date"):
            keys["checkpoint_date"] = str(trained)
        return keys

    @field_validator("label", "splits", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @field_validator("models", "features", "meta_features", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, list | tuple) else [given]
