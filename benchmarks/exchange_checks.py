"""Why scripted bets settle differently from flumine, and how often strategies that bet at random get GO."""

import numpy as np

from benchmarks._tools import real_data, show
from tests.exchange.gamblers import STYLES, passes
from tests.exchange.literal import RULES
from tests.exchange.peer import FILES, compare


def against_flumine():
    bets = same = untraced = 0
    moved = np.zeros(len(RULES), dtype=int)
    for file in FILES.values():
        flumine, literal, ours = compare(real_data(f"exchange/{file}"), stages=range(len(RULES) + 1))
        bets, same = bets + len(ours), same + np.isclose(flumine, ours).sum()
        untraced += (~np.isclose(flumine, literal[0]) | ~np.isclose(ours, literal[-1])).sum()
        moved += (abs(np.diff(literal, axis=0)) > 1e-6).sum(axis=1)
    print(f"{bets} scripted bets: {same} settle as in flumine; {untraced} differences have no rule")
    show(("Our rule", "Bets it changes"), zip(RULES, moved, strict=True))


def main():
    against_flumine()
    fair = passes(worlds=25, gamblers=8, races=40)
    real = passes(worlds=1, gamblers=10, races=0, source=real_data("exchange/PRO"))
    rows = [(style, f"{fair[style]:.1%}", f"{real[style]:.1%}") for style in STYLES]
    show(("A random bettor that", "GO in 200, generated races", "GO in 10, real races"), rows)
