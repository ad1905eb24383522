"""The `[learn]` table."""

from datetime import date
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from truetune.core.settings import Settings

Label = Literal["direction", "return", "barrier"]
LABELS: tuple[Label, ...] = get_args(Label)
RACE = "race"
MODEL_NAMES = ("forest", "lightgbm", "meta", "patchtst", "chronos", "linear")


class LearnSettings(Settings):
    """What is left as None depends on the model."""

    models: list[Any] | None = None  # those in a race
    features: list[Any] | None = None
    label: Any = None  # one of `LABELS`, or the user's function or column
    horizon: int | None = Field(None, ge=1)  # bars until the label is known, unless the space says
    policy: Any = None
    every: int = Field(1, ge=1)  # bars from one decision to the next; the lengths below count decisions

    splits: Literal["walk_forward", "purged_kfold", "combinatorial"] = "walk_forward"
    folds: int | None = Field(None, ge=2)  # 5 for a k-fold, and 6 groups for combinatorial splits
    test_folds: int = Field(2, ge=1)
    embargo: int | None = Field(None, ge=0)  # by default a hundredth of the decisions
    evaluation: Literal["combinatorial"] | None = None  # further splits, for the winner alone
    evaluation_folds: int | None = Field(None, ge=3)  # 6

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
        """For a record. Keys that a release lacked are left out while unset, so that its runs still resume."""
        later = ("horizon", "evaluation", "evaluation_folds")
        keys = {key: value for key, value in vars(self).items() if key not in later or value is not None}
        if trained := keys.pop("checkpoint_date"):
            keys["checkpoint_date"] = str(trained)
        return keys

    @model_validator(mode="after")
    def _evaluates_anew(self) -> Self:
        if self.evaluation and self.splits == "combinatorial":
            raise ValueError('every trial has combinatorial splits already; set splits = "purged_kfold"')
        if self.evaluation_folds and not self.evaluation:
            raise ValueError('evaluation_folds needs evaluation = "combinatorial"')
        return self

    @field_validator("label", mode="before")
    @classmethod
    def _built_in_any_case(cls, label: Any) -> Any:
        return label.lower() if isinstance(label, str) and label.lower() in LABELS else label

    @field_validator("splits", "evaluation", mode="before")
    @classmethod
    def _any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @field_validator("models", "features", "meta_features", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, list | tuple) else [given]
