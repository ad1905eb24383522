"""Each member trades its share of the opening account, and keeps what it makes. Nothing moves between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from truetune.core.arrays import Floats
from truetune.core.clock import Window
from truetune.core.errors import InputError, NotSupported
from truetune.core.ledger import Decisions, Ledger
from truetune.core.paper import Paper, Recorded
from truetune.core.protocols import Signal, Simulator
from truetune.core.space import Params, Space
from truetune.runs.mixing.data import MixData
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.paper import paper_account
from truetune.runs.mixing.weights import correlations

Weights = Mapping[str, float]  # by member; those that trade nothing are left out
_ALIKE = 0.5  # a correlation from which a member's bets are taken to repeat another's


class _Weighting(Space):
    @property
    def untuned(self) -> None:
        """Equal weights are among the simulator's twins, under that name."""


class MixSignal(Signal[MixData, Weights]):
    """Its parameters are the weights."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.space = _Weighting({}, {member.name: 1 / len(members) for member in members})
        self.scored_from = max(member.scored_from for member in members)

    def orders(self, data: MixData, params: Params, window: Window | None) -> Weights:
        if min(params.values()) < 0 or not sum(params.values()):
            raise InputError("a mix's weights cannot be below 0, or all 0")
        return {name: weight / sum(params.values()) for name, weight in params.items() if weight}

    def first_period(self, data: MixData) -> int:
        return int(np.searchsorted(data.times, self.scored_from))


@dataclass(frozen=True)
class MixSimulator(Simulator[MixData, Weights]):
    members: Mapping[str, Member]

    def own_ledger(self, data: MixData, name: str, window: Window) -> Ledger:
        """A member's backtest on its own account and periods."""
        if (name, window) not in data.backtests:
            own = data.window_of(name, window)
            data.backtests[name, window] = self.members[name].backtest(data.members[name], own)
        return data.backtests[name, window]

    @property
    def benchmarks(self) -> dict[str, Weights]:
        equal = dict.fromkeys(self.members, 1 / len(self.members))
        return {"equal weights": equal, **{f"{name} alone": {name: 1.0} for name in self.members}}

    def ledger(self, data: MixData, orders: Weights, window: Window) -> Ledger:
        times = data.times[window.periods]
        # The smallest account, so that no member trades more than it was tested with.
        capital = min(float(self.own_ledger(data, name, window).equity[0]) for name in self.members)
        own = {name: self.own_ledger(data, name, window) for name in orders}
        scales = {name: orders[name] * capital / float(own[name].equity[0]) for name in own}

        def by_member(money: Callable[[Ledger], Floats]) -> Floats:
            return np.array(
                [scales[name] * data.summed(times, each.times, money(each)) for name, each in own.items()]
            )

        gains = by_member(lambda each: each.pnl)
        equity = capital + np.append(0, np.cumsum(gains.sum(axis=0)))
        compounding = all(each.compounding for each in own.values())
        base = equity[:-1] if compounding else np.full(len(times), capital)
        twin_gains = by_member(lambda each: each.twin_returns * each.capital)
        twin_returns = np.divide(twin_gains.sum(axis=0), base, out=np.zeros(len(times)), where=base > 0)
        interest = by_member(lambda each: each.interest + np.zeros(len(each.times))).sum(axis=0)
        on_cash = by_member(lambda each: each.capital * (0.0 if each.cash_rates is None else each.cash_rates))
        on_cash = np.divide(on_cash.sum(axis=0), base, out=np.zeros(len(times)), where=base > 0)
        figures = {name: sum(each.figures[name] for each in own.values()) for name in ("trades", "wins")}
        figures |= {
            "worst_case": sum(scales[name] * each.figures["worst_case"] for name, each in own.items()),
            "twin_return": float(twin_returns.sum()),
            "ruined": float(
                any(each.figures.get("ruined") or each.equity.min() <= 0 for each in own.values())
            ),
            **({"interest": float(interest.sum())} if interest.any() else {}),
        }
        trades = pd.concat(
            [self.members[name].in_the_mix(each.trades, scales[name]) for name, each in own.items()]
        )
        return Ledger(
            times=times,
            periods_per_year=data.periods_per_year,
            equity=equity,
            figures=figures,
            trades=trades.sort_values("entry_time", kind="stable", ignore_index=True),
            twin_returns=twin_returns,
            turnover=by_member(lambda each: each.turnover).sum(axis=0),
            bets=_distinct_bets([scales[name] * each.bets for name, each in own.items()], gains - twin_gains),
            compounding=compounding,
            notes=tuple(f"{name}: {note}" for name, each in own.items() for note in each.notes),
            objections={
                check: f"{name}: {why}"
                for name, each in own.items()
                for check, why in each.objections.items()
            },
            interest=interest,
            cash_rates=on_cash if on_cash.any() else None,
            price_error=sum(orders[name] * each.price_error for name, each in own.items()),
            carry=sum(orders[name] * each.carry for name, each in own.items()),
            hindsight=sum(orders[name] * each.hindsight for name, each in own.items()),
        )

    def twins(self, data: MixData, orders: Weights, window: Window) -> Mapping[str, Ledger]:
        return {name: self.ledger(data, weights, window) for name, weights in self.benchmarks.items()}

    def decisions(self, data: MixData, orders: Weights) -> Decisions:
        raise NotSupported("tuning or checking as one strategy", "a mix", "use `truetune combine`")

    def paper(
        self, data: MixData, orders_for: Callable[[Window | None], Weights], recorded: Recorded
    ) -> Paper:
        return paper_account(self.members, data, orders_for(None), recorded)


def _distinct_bets(bets: Sequence[Floats], leads: Floats) -> Floats:
    """The bets of each member that is unlike all those with more."""
    alike = correlations(leads)
    busiest_first = sorted(range(len(bets)), key=lambda at: -len(bets[at]))
    return np.concatenate(
        [
            bets[at]
            for rank, at in enumerate(busiest_first)
            if not (alike[at, busiest_first[:rank]] >= _ALIKE).any()
        ]
    )
