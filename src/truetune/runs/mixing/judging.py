"""The verdict on a mix. Each member is tested against its own kind of chance, and the tests are then joined."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from truetune.audit.auditor import why_copies_mislead
from truetune.audit.case import HOLDOUT, SEARCH, Case, OtherTest
from truetune.audit.chance import after_tries, upper_tail, z_score
from truetune.audit.charges import Charge
from truetune.audit.holdout import HoldoutTest, holdout_test
from truetune.audit.leaks import LeakCheck, leak_check
from truetune.audit.luck import Luck
from truetune.audit.stress import misjudged_lead
from truetune.core.arrays import Floats
from truetune.core.ledger import Ledger
from truetune.core.objective import State
from truetune.core.progress import Progress
from truetune.runs.mixing.data import MixData
from truetune.runs.mixing.members import Member
from truetune.runs.mixing.prepared import PreparedMix
from truetune.runs.mixing.simulator import Weights
from truetune.runs.mixing.weights import correlations
from truetune.runs.research import Entered, Research
from truetune.search.trials import Trials
from truetune.search.workers import Workers


def case_of(
    mix: PreparedMix,
    weights: Weights,
    ledgers: Mapping[str, Ledger],
    entered: Entered,
    progress: Progress,
    workers: Workers,
) -> Case:
    data, _ = mix.on([*ledgers][-1])
    leaks = {name: _leaks_of(mix.members[name], data, progress) for name in weights}
    charges = entered.charges()
    if HOLDOUT in charges:
        opened = sum(each.run.had_holdout for each in mix.members.values())
        charges[HOLDOUT] = _paying_for_at_least(charges[HOLDOUT], opened)
    # Each member's search could have had another winner, whether or not the history holds that search.
    data_sets = _data_sets_behind_each(mix, entered)
    log_tries = sum(math.log(mix.members[name].tries * data_sets[name]) for name in weights)
    case = Case(
        ledgers=ledgers,
        leaks=_joined_leaks(leaks),
        charges=charges,
        tries=max(math.exp(min(log_tries, 25)) / charges[SEARCH].times, 1.0),
        looks=entered.spent.looks,
        sealed=entered.entry.sealed,
        risk_free=mix.setup.settings.risk_free,
        other_test=_on_the_search_dates(mix, data_sets),
        misjudged_lead=_misjudged_lead(mix, weights, [*ledgers]),
    )
    if HOLDOUT not in ledgers or case.carry_trade:
        return case
    tests = [_own_holdout_test(mix, name, leaks[name], progress, workers) for name in weights]
    leads = np.array([mix.ledger({name: 1.0}, HOLDOUT).lead for name in weights])
    risks = np.array([*weights.values()]) * leads.std(axis=1)
    p_value = joined_p(np.array([each.p_value for each in tests]), risks, leads)
    timing, draws = float(ledgers[HOLDOUT].lead.sum()), sum(each.draws for each in tests)
    method = "each member's own test, joined by its share of the risk"
    return replace(case, holdout=HoldoutTest(timing, p_value, draws, method))


def joined_p(p_values: Floats, weights: Floats, leads: Floats) -> float:
    """Stouffer's rule for tests that are as alike as these leads. Members that offset each other get no credit."""
    alike = np.maximum(correlations(leads), 0)
    spread = math.sqrt(weights @ alike @ weights)
    return upper_tail(float(weights @ [z_score(p) for p in p_values]) / spread) if spread else 1.0


def _paying_for_at_least(charge: Charge, looks: int) -> Charge:
    """Runs that were made under another history have seen their hold-outs all the same."""
    if charge.earlier >= looks:
        return charge
    pooled, effective = max(charge.pooled, 2.0**looks), max(charge.effective_looks, looks + 1)
    return replace(charge, earlier=looks, pooled=pooled, effective_looks=effective)


def _leaks_of(member: Member, data: MixData, progress: Progress) -> LeakCheck:
    own, loaded = member.as_tuned, member.loaded
    first, seed = own.scorer.window.start, own.settings.seed
    return leak_check(
        own.strategy, data.members[member.name], loaded.pick, first, seed, progress, own.deciding_code
    )


def _joined_leaks(leaks: Mapping[str, LeakCheck]) -> LeakCheck:
    return LeakCheck(
        sum(each.cuts for each in leaks.values()),
        tuple(f"{name}: {problem}" for name, each in leaks.items() for problem in each.problems),
        min(filter(None, (each.first_difference for each in leaks.values())), default=None),
        tuple(column for each in leaks.values() for column in each.giveaways),
        tuple(dict.fromkeys(column for each in leaks.values() for column in each.on_trust)),
    )


def _data_sets_behind_each(mix: PreparedMix, entered: Entered) -> dict[str, float]:
    """To mix the best 3 of the 30 markets that a strategy was tried on is to pick each among 10."""
    ideas = {name: Research.of(each.as_tuned).idea for name, each in mix.members.items()}
    kept = Counter(ideas.values())
    return {name: 1 + entered.other_data_sets(idea) / kept[idea] for name, idea in ideas.items()}


def _on_the_search_dates(mix: PreparedMix, data_sets: Mapping[str, float]) -> OtherTest | None:
    """All the runs count alike, since their weights were chosen on these very dates."""
    members = mix.members.values()
    tests = [Luck(**each.luck) for each in members if each.luck and None not in each.luck["copies"]]
    if len(tests) < len(members):
        return None
    paid = [
        after_tries(member.search_charge.paid(test.p_value), data_sets[member.name])
        for member, test in zip(members, tests, strict=True)
    ]
    leads = np.array([mix.ledger({name: 1.0}, SEARCH).lead for name in mix.members])
    finding = f"The luck tests of its {len(paid)} runs were joined, allowing for how alike they are"
    if max(data_sets.values()) > 1:
        finding += " and for the other data that they were tried on"
    return OtherTest(joined_p(np.array(paid), np.ones(len(paid)), leads), finding)


def _misjudged_lead(mix: PreparedMix, weights: Weights, windows: Sequence[str]) -> float | None:
    """The mix's lead when the members that trade at the close they decide on are shown it slightly wrong."""
    total, applies = 0.0, False
    for window, (name, weight) in product(windows, weights.items()):
        (data, periods), own = mix.on(window), mix.members[name].loaded
        lead = misjudged_lead(own.strategy, data.members[name], own.pick, data.window_of(name, periods), 0)
        applies |= lead is not None
        if lead is None:
            lead = float(mix.simulator.own_ledger(data, name, periods).lead.sum())
        total += weight * lead
    return total if applies else None


def _copies_mislead(member: Member, leaks: LeakCheck) -> bool:
    own, pick = member.as_tuned, member.loaded.pick
    if not own.strategy.null_model.has_copies:
        return False
    its_pick = Trials(
        np.array([own.scorer.space.point(pick[0])]), {"state": np.array([float(State.COMPLETE)])}
    )
    return why_copies_mislead(own.scorer, its_pick, pick, leaks.on_trust, own.settings.seed) is not None


def _own_holdout_test(
    mix: PreparedMix, name: str, leaks: LeakCheck, progress: Progress, workers: Workers
) -> HoldoutTest:
    (data, window), member = mix.on(HOLDOUT), mix.members[name]
    return holdout_test(
        member.loaded.strategy,
        data.members[name],
        member.loaded.pick,
        data.window_of(name, window),
        mix.simulator.own_ledger(data, name, window),
        member.as_tuned.settings.seed,
        _copies_mislead(member, leaks),
        progress,
        workers,
    )
