"""A study's keys as Python keywords, so that a type checker and an editor know them."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypedDict

from truetune.core.costs import CostModel
from truetune.runs.venues import GivenVenue


class SearchKeys(TypedDict, total=False):
    """The `[search]` table."""

    sampler: Any
    trials: int | None
    seconds: float | None
    timeout: float | None
    prune: bool | None
    guess: Mapping[str, Any] | str | Path | None


class StudyKeys(SearchKeys, total=False):
    """The keywords of `tune` and `backtest`: the keys of a study file, and the `folder` that its paths start from."""

    folder: str | Path
    venue: GivenVenue | None
    objective: Any
    direction: Literal["maximise", "minimise", "maximize", "minimize"] | None
    seed: int
    holdout: float | str | date
    risk_free: float
    pick: Literal["best", "blend"]
    note: str
    space: Mapping[str, Any]
    constraints: str | Sequence[str]
    limits: Mapping[str, Any]
    search: SearchKeys
    walk_forward: Mapping[str, Any] | None
    # Those of several venues.
    costs: Mapping[str, Any] | CostModel | Literal["free"]
    account: Mapping[str, Any]
    read: Mapping[str, Any]
    warmup: int | None
    # A backtesting.py class.
    engine: Mapping[str, Any]
    # Bars and options.
    learn: Mapping[str, Any] | None
    eras: Mapping[str, Any]
    options: Mapping[str, Any]
    # Prediction markets.
    features: str | Sequence[str] | None
    decide_at: str | Sequence[str]
    max_age: str
    settle_after: str
    policy: Mapping[str, Any]
    min_train_rows: int
    stride: int | Literal["auto", "growth"] | None
    calibration: Literal["none", "sigmoid", "isotonic"]
    price_features: bool
    compare_rules: bool
    margin: Literal["proportional", "power", "shin"]
    anchor: float
    normalise: bool
    names: str | Sequence[str]
    results: str | Sequence[str]
    # Exchanges.
    filter: Mapping[str, Any]
    runner_table: Any
    show_market: str | None
