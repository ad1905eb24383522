"""What earlier work on the same dates costs a new result.

Three things are paid for:

- **Pooled trials.** Every earlier trial was a chance to find something in noise.
- **Forks.** A pick that builds on an earlier winner could have been built on any other that search might have
  had. Along such a line of work the numbers of trials multiply. A change made by hand after seeing results,
  such as dropping the symbols or the months that lost, was chosen among many too.
- **Looks.** Each look at a hold-out is one more chance of a GO, so later ones must clear a higher bar.

Work is compared by how it behaved: the correlation of its leads over the twin. Names and code play no part.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truetune.audit.chance import after_tries
from truetune.audit.history import Entry
from truetune.core.arrays import Floats

_TYPICAL_Z = 2.75  # about where a pick starts to pass; correlated tries overlap less the further out it lies
_SAME = 0.9999  # a correlation that differs from 1 by costs alone
_LOOSELY_RELATED, _RELATED, _CLOSELY_RELATED = 0.12, 0.25, 0.5
_MOST_COARSER = 3  # a lead kept in stretches over 2**3 times as long as ours cannot be compared with it
_ANCESTORS = 5  # that are asked for their evidence
_AT_ONCE = 1024
_TRIES_BEHIND_AN_EDIT = 100  # about what choosing the months and weekdays that paid is worth
_USED_UP = 1e12


@dataclass(frozen=True)
class Charge:
    """How many times over a p-value on some dates must pay for earlier work on them."""

    earlier: int = 0  # studies and backtests
    earlier_trials: int = 0
    pooled: float = 1.0
    forks: float = 1.0
    inherited_p: float = 1.0  # the best evidence, already charged, of a study that the pick only refines
    effective_looks: float = 1.0

    @property
    def times(self) -> float:
        return max(self.pooled, self.forks)

    def paid(self, p: float) -> float:
        """A refinement need not pay for its forks to claim as much as the study that it refines."""
        return max(after_tries(p, self.pooled), min(after_tries(p, self.times), self.inherited_p))

    @property
    def repeat_factor(self) -> float:
        """Were p only multiplied by the looks so far, a script that stops at its first GO would get one in the
        end. With this further factor the chances of all later looks sum to a fifth of the first one's.
        """
        return 3 * self.effective_looks - 2


def charge(current: Entry, earlier: Sequence[Entry], first: int, last: int) -> Charge:
    """The charge on the dates from `first` to `last`. `earlier` is in the order that it was done."""
    seen = [entry for entry in earlier if entry.saw_any_of(first, last)]
    if not seen:
        return Charge()
    looks = _Work([current, *seen], first, last)
    work, at = _without_repeats([*seen, current], first, last)
    line = work.line(at)
    ancestors = [
        each
        for each in line
        if work.entries[each].search_p is not None
        and work.entries[each].searched_until <= last
        and work.searched[each] > 0.8
        and work.correlations(at)[each] > 0
    ]
    ancestors.sort(key=lambda each: work.entries[each].search_p or 0.0)
    inherited = [
        after_tries(work.entries[each].search_p or 0.0, max(work.pooled(each), work.forks(each)))
        for each in ancestors[:_ANCESTORS]
    ]
    return Charge(
        earlier=len(work.entries) - 1,
        earlier_trials=sum(entry.trials for number, entry in enumerate(work.entries) if number != at),
        pooled=work.pooled(at),
        forks=work.forks(at),
        inherited_p=min(inherited, default=1.0),
        effective_looks=float(looks.novelty(range(len(looks.entries))) @ looks.seen),
    )


def _without_repeats(entries: list[Entry], first: int, last: int) -> tuple["_Work", int]:
    """The work, and the place of the last entry in it. What is only run again keeps its first place in the
    order: nothing done in between can have shaped it.
    """
    whole, kept, place = _Work(entries, first, last), list[int](), 0
    for number, entry in enumerate(entries):
        # Of the many single backtests that there may be, only the one in hand is looked for.
        wanted = whole.reach[number] > 1 or number == len(entries) - 1
        repeated = [at for at, old in enumerate(kept) if whole.repeats(old, number)] if wanted else []
        if repeated:
            place = repeated[0]
            entries[number] = replace(entry, search_p=entry.search_p or entries[kept[place]].search_p)
            kept[place] = number
        else:
            place = len(kept)
            kept.append(number)
    return _Work([entries[number] for number in kept], first, last), place


def _only_grew(old: Entry, new: Entry) -> bool:
    same_start = abs(old.first - new.first) <= (new.last - new.first) / 10  # warm-ups differ
    return same_start and old.instruments == new.instruments and old.data != new.data and old.last < new.last


class _Work:
    """Entries of the history, as they bear on one run of dates."""

    def __init__(self, entries: Sequence[Entry], first: int, last: int) -> None:
        self.entries, self._first, self._last = entries, first, last
        starts, searched, ends = np.array([(e.first, e.searched_until, e.last) for e in entries], float).T
        shares = (np.minimum([searched, ends], last) - np.maximum(starts, first)) / max(last - first, 1)
        self.searched, self.seen = np.clip(shares, 0, 1)
        # A search on a part of the dates could choose by that part alone.
        self.reach = np.array([entry.reach for entry in entries]) ** self.searched
        self.effective = np.array([entry.effective for entry in entries]) ** self.searched

    @cached_property
    def _leads(self) -> Floats:
        """A row an entry, of length 1; zeros where its lead is not known."""
        finest = max(int(math.log2(max(self._last - self._first, 1))) - 9, 0)
        known = [entry.lead for entry in self.entries if entry.lead]
        shift = max((lead.shift for lead in known if lead.shift <= finest + _MOST_COARSER), default=0)
        shift = max(shift, finest - 1)
        rows = np.zeros((len(self.entries), (self._last >> shift) - (self._first >> shift) + 1))
        for row, entry in zip(rows, self.entries, strict=True):
            if entry.lead and entry.lead.shift <= shift:
                row[:] = entry.lead.between(self._first, self._last, shift)
        sizes = np.linalg.norm(rows, axis=1, keepdims=True)
        leads: Floats = np.divide(rows, sizes, out=rows, where=sizes > 0)
        return leads

    def correlations(self, at: int) -> Floats:
        return np.asarray(self._leads @ self._leads[at])

    def repeats(self, earlier: int, later: int) -> bool:
        """Whether the later is the same backtest again, or the same search resumed or on data that has grown."""
        old, new, alike = (
            self.entries[earlier],
            self.entries[later],
            self._leads[earlier] @ self._leads[later],
        )
        if self.reach[earlier] == self.reach[later] == 1:
            return bool(alike > _SAME)
        if old.search != new.search or old.trials > new.trials:
            return False
        if (old.first, old.searched_until) == (new.first, new.searched_until):
            return old.data == new.data or bool(alike > _SAME)
        return _only_grew(old, new) and bool(alike >= _CLOSELY_RELATED)

    def novelty(self, among: Sequence[int]) -> Floats:
        """For each, the chance that it passes a test which its closest forerunner fails (Hunter, 1976)."""
        leads, closest = self._leads[list(among)], np.zeros(len(among))
        for start in range(0, len(leads), _AT_ONCE):
            stop = start + _AT_ONCE
            closest[start:stop] = np.tril(leads[start:stop] @ leads[:stop].T, start - 1).max(axis=1)
        apart = np.where(closest > _SAME, 0.0, (1 - closest) / (1 + closest))
        return np.array([math.erf(_TYPICAL_Z * math.sqrt(each / 2)) for each in apart])

    def _tries(self, among: Sequence[int]) -> Floats:
        """The independent tries that each adds to those before it."""
        rows = list(among)
        return np.asarray(self.reach[rows] - 1 + self.novelty(among) * self.seen[rows])

    def pooled(self, at: int) -> float:
        others = [number for number in range(len(self.entries)) if number != at]
        return 1 + float(self._tries([at, *others])[1:].sum() / self.effective[at])

    @cached_property
    def _z(self) -> Floats:
        z: Floats = self._leads.sum(axis=1)
        return z

    @cached_property
    def _related(self) -> float:
        """The least correlation that is no accident."""
        stretches = np.count_nonzero(self._leads.any(axis=0))
        return float(np.clip(4 / math.sqrt(stretches + 1), _LOOSELY_RELATED, _RELATED))

    def line(self, at: int) -> list[int]:
        """The earlier work that this entry may build on: what it resembles, and losers that it opposes; and
        what those in turn improved on.
        """
        alike = self.correlations(at)[:at]
        inside = (np.abs(alike) >= self._related) & ((alike > 0) | (self._z[:at] < 0))
        for member in range(at - 1, 0, -1):
            if inside[member]:
                improved_on = self._z[:member] <= self._z[member]
                inside[:member] |= improved_on & (self.correlations(member)[:member] >= _CLOSELY_RELATED)
        members: list[int] = np.flatnonzero(inside).tolist()
        return members

    def forks(self, at: int) -> float:
        """The other lines of work that could have led as far as this entry."""
        if not (line := self.line(at)):
            return 1.0
        tries, turned = self._tries(line), self.correlations(at) < 0
        merits = np.where(turned, -self._z, self._z)
        # Each new best is kept and built on, and was chosen among all that was tried since the one before.
        log_paths, options, best = 0.0, 0.0, -math.inf
        for member, own in zip(line, tries, strict=True):
            options += own
            if merits[member] > best:
                log_paths, options, best = log_paths + math.log(max(options, 1)), 1.0, merits[member]
        log_paths += math.log(max(options, 1))
        # Each idea that the line starts from was chosen among the unrelated ones too.
        roots = [
            member
            for number, member in enumerate(line)
            if not (np.abs(self._leads[line[:number]] @ self._leads[member]) >= self._related).any()
        ]
        # In a plain run of backtests, only those that came before the idea was first taken up again.
        chosen_at = line[1] if len(line) > len(roots) == 1 == self.reach[at] else at
        unrelated = float(
            np.delete(self._tries(range(chosen_at)), [each for each in line if each < chosen_at]).sum()
        )
        for number, root in enumerate(roots, start=1):
            log_paths += math.log1p(unrelated / self.reach[root] / number)
            log_paths += math.log(2) * turned[root]  # a loser turned round could have gone either way
        return max(math.exp(min(log_paths, math.log(_USED_UP))), self._behind_edits(at, line))

    def _behind_edits(self, at: int, line: Sequence[int]) -> float:
        """The tries that nobody ran, where the code or the data was changed after like work had been seen."""
        new, alike, tries = self.entries[at], np.abs(self.correlations(at)), 1.0
        for member in line:
            old = self.entries[member]
            if old.idea == new.idea and (old.data == new.data or _only_grew(old, new)):
                break
            if alike[member] >= _RELATED or old.instruments > new.instruments:
                subsets = min(math.comb(old.instruments, new.instruments), _USED_UP)
                tries = max(tries, _TRIES_BEHIND_AN_EDIT, subsets)
        return tries
