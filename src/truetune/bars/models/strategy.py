"""A model as a strategy on bars.

Purged and combinatorial splits train on later rows too, so they serve only to score the search's own dates.
Any window that starts later, and every decision, comes from models fitted on earlier rows alone.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.bars import layout
from truetune.bars.account import Broker, Simulated
from truetune.bars.data import BarData
from truetune.bars.features.catalogue import named_features
from truetune.bars.features.feature import peeking
from truetune.bars.ledgers import full_ledger
from truetune.bars.models import exhibits
from truetune.bars.models.dataset import Dataset, Path, thrifty_paths
from truetune.bars.models.entrants import entrants_of
from truetune.bars.models.policies import POLICIES
from truetune.bars.models.settings import LearnSettings
from truetune.bars.models.stages import MODEL, Stages
from truetune.bars.models.trial import Trial
from truetune.bars.paper import Orders
from truetune.bars.strategy import BarStrategy, fault_of
from truetune.core.arrays import Floats
from truetune.core.calling import explain
from truetune.core.clock import Window
from truetune.core.errors import InputError, StrategyError
from truetune.core.exhibits import Exhibit
from truetune.core.ledger import Ledger, Ledgers
from truetune.core.metrics import Yardstick
from truetune.core.space import Params
from truetune.core.waist import Giveaway, Pick, Resolver, Strategy
from truetune.learn.chronos import Chronos
from truetune.learn.forest import ForestForecaster
from truetune.learn.samples import Split
from truetune.learn.scorecard import SCORECARD
from truetune.learn.stack import Stack

_LATER_ROWS = (
    "Its models were cross-validated here, so they trained on later dates too (purged). "
    "The hold-out and live decisions use earlier dates alone."
)
_UNSEEN_DATES = "Start the hold-out later; for your own weights, give learn.checkpoint_date."


@dataclass(frozen=True)
class Traded:
    run: Simulated  # of the path with the median Sharpe ratio: one that could have been traded, unlike a mean
    exits: layout.Records
    figures: dict[str, float]
    sharpes: Floats  # of every path


class ModelStrategy(BarStrategy):
    fits_models = True
    can_blend = False
    lower_is_better = frozenset({"cv_error", "oob_error", "sharpe_spread"})
    _previewed = 0.0  # in a preview, the share of the paths that it lays

    def __init__(
        self,
        model: Any,
        settings: LearnSettings,
        space: Mapping[str, Any],
        constraints: Sequence[str],
        broker: Broker,
        warmup: int | None,
        resolve: Resolver,
    ) -> None:
        self.settings, self.broker, self.warmup = settings, broker, warmup
        self.entrants = entrants_of(model, settings, resolve)
        forecasters = [each.forecaster for each in self.entrants.values()]
        labels = {each.default_label for each in self.entrants.values()}
        label = settings.label or ("barrier" if "barrier" in labels else min(labels))
        usual = ["intraday" if "barrier" in labels else "technical"]
        stacked = any(isinstance(each, Stack) for each in forecasters)
        dataset = Dataset(
            settings,
            label,
            named_features(
                usual if settings.features is None else settings.features, resolve, "learn.features"
            ),
            named_features(settings.meta_features, resolve, "learn.meta_features") if stacked else (),
        )
        self.stages = Stages.of(dataset, self.entrants, space, constraints)
        self.space = self.stages.space
        self.dataset = replace(dataset, corners=tuple(map(self.stages.of_rows, self.space.corners())))
        self.rivals = MODEL if len(self.entrants) > 1 else None
        for entrant in self.entrants.values():
            entrant.forecaster.prepare(self.stages.refitting(entrant))
        bagged = any(isinstance(each, ForestForecaster) for each in forecasters)
        self._figures = ("cv_error", *["oob_error"] * bagged, *SCORECARD, "mean_sharpe", "sharpe_spread")

    @property
    def costly_trials(self) -> bool:
        return any(self.stages.refitting(each).dimensions for each in self.entrants.values())

    def batch_size(self, data: BarData) -> int:
        return 1

    def first_period(self, data: BarData) -> int:
        warm, slowest = self.dataset.warm(data)
        if warm >= len(data.times):
            raise InputError(
                f"the feature {slowest!r} has no value in the {len(data.times):,} bars before the hold-out; "
                "add data, shorten its period, or leave it out"
            )
        settings = self.settings
        learns = settings.splits == "walk_forward" and any(
            each.inputs != "returns" for each in self.entrants.values()
        )
        natural = (math.ceil(warm / settings.every) + settings.train * learns) * settings.every + 1
        return natural if self.warmup is None else self.warmup

    def preview(self, window: Window, share: float) -> tuple[Strategy[BarData], Window]:
        """Of many paths, fewer: the early dates of one say next to nothing of the median of all."""
        if self.settings.splits != "combinatorial" or self.settings.test_folds == 1:
            return super().preview(window, share)
        thrifty = copy(self)
        thrifty._previewed = share
        return thrifty, window

    def trial(self, data: BarData, params: Params) -> Trial:
        entrant = self.entrants[params[MODEL]] if self.rivals else next(iter(self.entrants.values()))
        rows = self.dataset.rows(data, self.stages.of_rows(params), entrant.inputs)
        return Trial(data, params, entrant, self.stages.of_model(entrant, params), rows)

    def write_targets(self, data: BarData, params: Params, out: Floats) -> None:
        trial = self.trial(data, params)
        trial.write_targets(trial.forecast(trial.rows.past_only), out)

    def _is_searched(self, data: BarData, window: Window) -> bool:
        return window.start == self.first_period(data)

    def paths(self, trial: Trial, window: Window) -> list[Path]:
        """The legs that decide inside `window`."""
        rows, data = trial.rows, trial.data
        paths = rows.searched if self._is_searched(data, window) else [rows.kept_current(window.start)]
        if self._previewed:
            paths = thrifty_paths(paths, max(round(len(paths) * self._previewed), 1))
        return [self._deciding(trial, path, window) for path in paths]

    def _deciding(self, trial: Trial, path: Path, window: Window) -> Path:
        # A user's policy may remember earlier forecasts, so it gets them all, as it would when trading.
        first = window.start - self.settings.every if trial.entrant.policy in POLICIES.values() else 0
        start, stop = np.searchsorted(trial.rows.sample.starts, (first, window.stop - 1))
        return [leg for leg in path if leg.start < stop and leg.stop > start]

    def trade(self, data: BarData, params: Params, window: Window, detail: bool = False) -> Traded:
        try:
            trial = self.trial(data, params)
            paths, widths = self.paths(trial, window), trial.rows.widths
            forecasts = [trial.forecast(path) for path in paths]
            targets = np.empty((len(paths), data.offsets[-1]))
            for forecast, out in zip(forecasts, targets, strict=True):
                trial.write_targets(forecast, out)
        except (Exception, SystemExit) as failure:
            raise StrategyError(explain(failure)) from failure
        exits = trial.exits.repeat(len(paths))
        run = self.broker.run(data, window, targets, exits, widths=widths)
        ledgers = Ledgers(run.equity, run.figures)
        cash_rate = self.broker.account.cash_rate or 0.0
        yardstick = Yardstick.over(data.times[window.periods], data.periods_per_year, cash_rate)
        sharpes = np.nan_to_num(yardstick.measure(ledgers)[0]["sharpe"])
        median = int(np.argsort(sharpes, kind="stable")[(len(paths) - 1) // 2])
        if detail or median:
            run = self.broker.run(data, window, targets[median : median + 1], exits[:1], detail, widths)
        if fault := fault_of(data, targets[median], run.accounts[0]):
            raise StrategyError(fault)
        figures = dict.fromkeys(self._figures, math.nan) | trial.figures(paths, forecasts[median], window)
        figures["mean_sharpe"] = float(sharpes.mean())
        figures["sharpe_spread"] = float(sharpes.std(ddof=1)) if len(paths) > 1 else math.nan
        return Traded(run, exits[:1], figures, sharpes)

    def run(self, data: BarData, batch: Sequence[Params], window: Window) -> Ledgers:
        equity, errors = np.ones((len(batch), len(window) + 1)), {}
        figures = {name: np.zeros(len(batch)) for name in (*self.broker.figure_names, *self._figures)}
        for row, params in enumerate(batch):
            try:
                traded = self.trade(data, params, window)
            except StrategyError as failure:
                errors[row] = str(failure)
                continue
            equity[row] = traded.run.equity[0]
            simulated = traded.run.figures
            for name, values in figures.items():
                values[row] = simulated[name][0] if name in simulated else traded.figures[name]
        return Ledgers(equity, figures, errors=errors)

    def _simulate(self, data: BarData, pick: Pick, window: Window) -> tuple[Simulated, layout.Records]:
        traded = self.trade(data, pick[0], window, detail=True)
        return traded.run, traded.exits

    def backtest(self, data: BarData, pick: Pick, window: Window) -> Ledger:
        if len(pick) > 1:
            raise InputError("params: models cannot be blended; give one parameter set")
        traded = self.trade(data, pick[0], window, detail=True)
        ledger = full_ledger(data, window, traded.run)
        trial, notes = self.trial(data, pick[0]), []
        model = trial.entrant.forecaster.model
        if isinstance(model, Chronos) and (
            seen := model.warning(int(ledger.times[0]), self.settings.checkpoint_date)
        ):
            notes.append(seen)
            if not self._is_searched(data, window):
                ledger = replace(
                    ledger, objections={**ledger.objections, "unseen dates": f"{seen} {_UNSEEN_DATES}"}
                )
        if self.settings.splits != "walk_forward" and self._is_searched(data, window):
            notes.append(_LATER_ROWS)
        if (blank := trial.rows.share_blank(window)) >= 0.01:
            notes.append(f"{blank:.0%} of the bars were not traded, since a feature had no value there.")
        return replace(ledger, figures={**ledger.figures, **traded.figures}, notes=(*notes, *ledger.notes))

    def orders(self, data: BarData, pick: Pick, first: int) -> Orders:
        """Only the models that those trades need are fitted."""
        targets = np.empty(data.offsets[-1])
        try:
            trial = self.trial(data, pick[0])
            path = self._deciding(trial, trial.rows.kept_current(first), Window(first, len(data.times) + 1))
            trial.write_targets(trial.forecast(path), targets)
        except (Exception, SystemExit) as failure:
            raise StrategyError(explain(failure)) from failure
        return Orders(targets, trial.exits, trial.rows.widths)

    def feature_names(self, data: BarData, pick: Pick) -> Sequence[str]:
        return self.trial(data, pick[0]).rows.sample.examples.names

    def fitted_state(self, data: BarData, pick: Pick) -> Any:
        trial = self.trial(data, pick[0])
        sample, every = trial.rows.sample, np.arange(len(trial.rows.sample.starts))
        if not trial.rows.learns:
            return trial.entrant.forecaster.refitted(trial.model_params, Split(sample, every[:1], every[:0]))
        labelled = np.unique(sample.starts[~np.isnan(sample.examples.target)])
        oldest = labelled[-self.settings.train :][0] if self.settings.rolling else 0
        split = sample.split(every[sample.starts >= oldest], every[:0])
        return trial.entrant.forecaster.refitted(trial.model_params, split)

    def forecasts(self, data: BarData, pick: Pick, state: Any) -> pd.DataFrame:
        trial = self.trial(data, pick[0])
        sample = trial.rows.sample
        made = trial.entrant.forecaster.apply(state, sample)._asdict()
        rows = np.unique(trial.rows.standing, return_index=True)[1][-len(sample.starts) :]
        symbols = np.array(data.instruments, dtype=object)[
            np.searchsorted(data.offsets, rows, side="right") - 1
        ]
        shown = {name: made[name] for name in ("score", "confidence", "predicted", "meta")}
        return pd.DataFrame(
            {"time": data.times[sample.starts].view("M8[ns]"), "instrument": symbols, **shown}
        )

    def giveaways(self, data: BarData, pick: Pick) -> list[Giveaway]:
        """Also features that look ahead too subtly for a few cuts of the decisions to be sure to show it."""
        features, context = self.dataset.tuned(data, pick[0])
        peeks = dict(peeking(data, [*features, *context]))
        return [
            *(Giveaway(name, evidence, True) for name, evidence in peeks.items()),
            *super().giveaways(data, pick),
        ]

    def exhibits(self, data: BarData, pick: Pick, windows: Mapping[str, Window]) -> list[Exhibit]:
        known = {name: data.up_to(window.stop) for name, window in windows.items()}
        traded = {
            name: self.trade(known[name], pick[0], window, detail=True) for name, window in windows.items()
        }
        first, last = next(iter(windows)), [*windows][-1]
        shown: list[Exhibit] = [
            exhibits.forecasts({name: each.figures for name, each in traded.items()}, self.dataset.label),
            exhibits.against_the_close(data, windows[last], traded[last].run.equity[0], last),
        ]
        if len(traded[first].sharpes) > 1:
            shown.append(exhibits.path_spread(traded[first].sharpes))
        trial = self.trial(known[first], pick[0])
        if isinstance(forest := trial.entrant.forecaster, ForestForecaster):
            split = self.paths(trial, windows[first])[0][-1].split
            counts = self.stages.refitting(trial.entrant).dimensions.get("max_features")
            shown.append(exhibits.out_of_bag(forest, trial.model_params, split.fold, counts))
        return shown
