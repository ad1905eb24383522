"""A mix on paper: each member's own paper account, at its share, under one journal."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from truetune.core.errors import NotSupported
from truetune.core.ledger import growth_of, returns_of
from truetune.core.paper import NOT_IN_TIME, OUTCOME, Paper, Recorded, period_returns
from truetune.runs.mixing.data import MixData
from truetune.runs.mixing.members import AMOUNTS, Member

_OWN = "own_"  # before the name of a decision's column, as the member made it
_SHARES = ("target", "size")  # a decision's columns that are shares of the account
_ENDS = ("closes", "fresh_until")
_WAITING = r"^(stop_price|target_price|until|order_.*)$"  # a position's columns for orders yet to fill
EACH_ALONE = "paper trade each member by itself, with its share of the account"


def recorded_by(member: Member, recorded: Recorded) -> Recorded:
    """What the journal holds of one member, as if it traded alone."""
    label = member.label

    def unscaled(row: Mapping[str, Any]) -> dict[str, Any]:
        return {**row, **{key.removeprefix(_OWN): own for key, own in row.items() if key.startswith(_OWN)}}

    return replace(
        recorded,
        decisions={
            name.removeprefix(label): [*map(unscaled, rows)]
            for name, rows in recorded.decisions.items()
            if name.startswith(label)
        },
        clock={
            (name.removeprefix(label), time): at
            for (name, time), at in recorded.clock.items()
            if name.startswith(label)
        },
        awaited=frozenset(name.removeprefix(label) for name in recorded.awaited if name.startswith(label)),
    )


def paper_account(
    members: Mapping[str, Member], data: MixData, weights: Mapping[str, float], recorded: Recorded
) -> Paper:
    # A member's trade is so many times as large a share of its own account as of the mix's.
    recorded = replace(recorded, edge=recorded.edge * len(weights))
    papers = {
        name: each.loaded.strategy.paper(data.members[name], each.loaded.pick, recorded_by(each, recorded))
        for name, each in members.items()
        if name in weights
    }
    if len({each.pinned for each in papers.values()}) > 1:
        raise NotSupported("one journal", "a mix of these kinds of strategy", EACH_ALONE)
    capital = min(each.capital for each in papers.values())
    compounding = all(each.compounding for each in papers.values())
    scales = {name: weights[name] * capital / each.capital for name, each in papers.items()}
    growths = {
        name: growth_of(each.returns["value"].to_numpy(float), each.compounding)
        for name, each in papers.items()
    }
    worth = {name: weights[name] * float(growth[-1]) for name, growth in growths.items()}
    as_of = min(each.as_of for each in papers.values())
    positions = {
        name: _held(each.positions, scales[name], worth[name] / (sum(worth.values()) or 1))
        for name, each in papers.items()
        if each.positions is not None
    }
    notes = [f"{name}: {note}" for name, each in papers.items() for note in each.notes]
    if any("contracts" in each for each in positions.values()):
        notes.append(
            "Options are sized at their member's share of the account; round them to whole contracts."
        )
    return Paper(
        as_of=as_of,
        max_age=min(each.as_of + each.max_age for each in papers.values()) - as_of,
        decisions=pd.concat(
            [_decisions(members[name], each, weights[name], scales[name]) for name, each in papers.items()],
            ignore_index=True,
        ),
        trades=pd.concat(
            [members[name].in_the_mix(each.trades, scales[name]) for name, each in papers.items()],
            ignore_index=True,
        ),
        returns=_returns(papers, growths, weights, data, compounding),
        capital=capital,
        compounding=compounding,
        pinned=all(each.pinned for each in papers.values()),
        outcomes=lambda: _outcomes(papers, weights, data),
        stakes_bound_loss=all(each.stakes_bound_loss for each in papers.values()),
        positions=_netted(positions) if positions else None,
        notes=tuple(notes),
        objections=tuple(f"{name}: {why}" for name, each in papers.items() for why in each.objections),
    )


def _decisions(member: Member, paper: Paper, weight: float, scale: float) -> pd.DataFrame:
    """Its own figures stay beside the scaled ones, so that it is later handed back exactly what it decided."""
    own = paper.decisions
    kept = {_OWN + name: own[name] for name in (*AMOUNTS, *_SHARES) if name in own}
    shares = {name: own[name] * weight for name in _SHARES if name in own}
    endless = {name: NOT_IN_TIME for name in _ENDS if name not in own}
    return member.in_the_mix(own, scale).assign(**shares, **endless, **kept)


def _held(positions: pd.DataFrame, scale: float, share: float) -> pd.DataFrame:
    amounts = {name: positions[name] * scale for name in AMOUNTS if name in positions}
    return positions.assign(
        **amounts, **({"weight": positions["weight"] * share} if "weight" in positions else {})
    )


def _netted(positions: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A broker holds one position in a symbol. Orders that wait are each member's, and are listed as `waiting`."""
    rows = pd.concat([each.assign(member=name) for name, each in positions.items()], ignore_index=True)
    if "units" not in rows:
        return rows
    nets, is_units, terms = [], rows["units"].notna(), [*rows.filter(regex=_WAITING)]
    for _, own in rows[is_units].groupby("instrument", sort=False):
        waiting = own.loc[own[terms].notna().any(axis=1), ["member", "units", *terms]]
        listed = [row.dropna().to_dict() for _, row in waiting.iterrows()]
        net = own.drop(columns=["member", *terms]).iloc[int(own["units"].abs().argmax())].to_dict()
        nets.append(net | own[["weight", "units"]].sum().to_dict() | {"waiting": listed})
    return pd.concat([pd.DataFrame(nets), rows[~is_units]] if not is_units.all() else [pd.DataFrame(nets)])


def _returns(
    papers: Mapping[str, Paper],
    growths: Mapping[str, Any],
    weights: Mapping[str, float],
    data: MixData,
    compounding: bool,
) -> pd.DataFrame:
    own_times = {name: each.returns["time"].to_numpy(np.int64) for name, each in papers.items()}
    times = np.unique(data.stamps(np.concatenate([*own_times.values()])))
    gains, twin_gains = np.zeros((2, len(times)))
    for name, paper in papers.items():
        twin = (paper.returns["value"] - paper.returns["timing"]).to_numpy(float)
        twin = twin * (growths[name][:-1] if paper.compounding else 1.0)
        gains += weights[name] * data.summed(times, own_times[name], np.diff(growths[name]))
        twin_gains += weights[name] * data.summed(times, own_times[name], twin)
    growth = np.append(1, 1 + np.cumsum(gains))
    twin = twin_gains / np.maximum(growth[:-1], 1e-300) if compounding else twin_gains
    return period_returns(times, returns_of(growth, compounding), twin=twin)


def _outcomes(papers: Mapping[str, Paper], weights: Mapping[str, float], data: MixData) -> pd.DataFrame:
    """A period's outcome is that of all that the members decided in advance for it. It is open while any is."""
    tables = []
    for name, paper in papers.items():
        own = paper.outcomes()
        figures = own[OUTCOME[2:]].astype(float) * weights[name]
        tables.append(figures.assign(time=data.stamps(own["time"].to_numpy(np.int64))))
    joined: pd.DataFrame = pd.concat(tables).groupby("time", as_index=False).sum(skipna=False)
    return joined.assign(name=joined["time"].astype(str))
