"""Many strategies in one search, so that the luck test repeats the choice among them too."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from truetune.core.calling import name_of
from truetune.core.dimensions import parse_dimension
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params, Space
from truetune.core.venue import Resolver, StrategySpec
from truetune.venues.bars.rules import spec_of
from truetune.venues.options.builtins import BUILTINS
from truetune.venues.options.entry_filter import EntryFilter
from truetune.venues.options.layout import EXITS
from truetune.venues.options.rules import Lineup, OptionRule

CHOICE = "strategy"
_WORDS = re.compile(r"""'[^']*'|"[^"]*"|[A-Za-z_]\w*""")
_SIDES = {"buy": "bought", "sell": "sold"}


@dataclass(frozen=True)
class AllOptions:
    truetune_venue: ClassVar[str] = "options"


def strategies_named(given: list[Any] | None, resolve: Resolver) -> dict[str, Any]:
    """By default, every built-in."""
    found: dict[str, Any] = {}
    for each in BUILTINS if given is None else given:
        if isinstance(each, str) and ":" not in each:
            if each.lower() not in BUILTINS:
                mend = 'your own is named as "file.py:function"'
                raise InputError(f"options.strategies: {unknown('strategy', each, BUILTINS)} ({mend})")
            enter = BUILTINS[each.lower()]
        elif not callable(enter := resolve.code(each)):
            raise InputError(f"options.strategies holds names and functions, not {each!r}")
        if (name := name_of(enter).strip("<>")) in found:
            raise InputError(f"options.strategies: two are called {name!r}; rename or remove one")
        found[name] = enter
    if not found:
        raise InputError("options.strategies: name at least one, or leave it out for all the built-ins")
    return found


class Contest(Lineup):
    """A parameter keeps its name where all that tune it agree on its range, and is `put__delta` where not."""

    def __init__(
        self, strategies: Mapping[str, Any], study: StrategySpec, entry_filter: EntryFilter | None
    ) -> None:
        self.rules = {
            name: OptionRule(enter, spec_of(enter).space.keys() - {*EXITS})
            for name, enter in strategies.items()
        }
        declared = {name: _declared(rule) for name, rule in self.rules.items()}
        self.defaults = {
            name: dict.fromkeys(EXITS, 0.0) | dict(rule.takes.defaults) for name, rule in self.rules.items()
        }
        self.names = {name: self._names_in_the_study(name, declared, study.space) for name in self.rules}

        shared = entry_filter.space if entry_filter else {}
        defaults: Params = {CHOICE: next(iter(self.rules)), **(entry_filter.defaults if entry_filter else {})}
        specs: dict[str, Any] = {CHOICE: study.space.get(CHOICE, list(self.rules))}
        rules = [*study.constraints, *(entry_filter.constraints if entry_filter else ())]
        for name, names in self.names.items():
            self.rules[name].takes.check(names, EXITS)
            rules += [self._for_one(name, rule) for rule in spec_of(strategies[name]).constraints]
            for own, outer in names.items():
                if own in self.defaults[name]:
                    defaults.setdefault(outer, self.defaults[name][own])
                if outer not in specs:
                    given = (
                        study.space[outer]
                        if outer in study.space
                        else self._renamed(name, declared[name][own])
                    )
                    specs[outer] = self._where_it_counts(outer, given, defaults.get(outer))
        for name in study.space.keys() - specs.keys() - shared.keys() - defaults.keys():
            mend = "; a threshold needs options.signal or options.model" if name in ("above", "below") else ""
            raise InputError(f"space: {unknown('parameter', name, [*specs, *shared, *EXITS])}{mend}")
        rest = {name: spec for name, spec in study.space.items() if name not in specs}
        self.space = Space.parse({**specs, **shared, **rest}, defaults, rules)
        for params in self.space.corners():
            if params[CHOICE] not in self.rules:
                raise InputError(f"space.{CHOICE}: {unknown('strategy', params[CHOICE], self.rules)}")

    def _names_in_the_study(
        self, strategy: str, declared: Mapping[str, Params], given: Mapping[str, Any]
    ) -> dict[str, str]:
        """By its own name, each parameter of the strategy that has a range or a value."""
        names = {}
        for own in dict.fromkeys([*declared[strategy], *self.rules[strategy].takes.names, *EXITS]):
            ranges = {repr(each[own]) for each in declared.values() if own in each}
            if f"{strategy}__{own}" in given:
                names[own] = f"{strategy}__{own}"
            elif own in given and (own in declared[strategy] or self._is_for(given[own], strategy)):
                names[own] = own
            elif own in declared[strategy]:
                names[own] = own if len(ranges) == 1 else f"{strategy}__{own}"
        return names

    @staticmethod
    def _is_for(spec: Any, strategy: str) -> bool:
        """A record spells out whose each shared range is."""
        owners = spec.get("when", {}).get(CHOICE) if isinstance(spec, Mapping) else None
        return owners is None or strategy in (owners if isinstance(owners, list | tuple) else [owners])

    def _renamed(self, strategy: str, spec: Any) -> Any:
        dimension = (
            parse_dimension(spec) if getattr(spec, "when", None) or isinstance(spec, Mapping) else None
        )
        if not (dimension and dimension.when):
            return spec
        when = {self.names[strategy].get(own, own): wanted for own, wanted in dimension.when.items()}
        return replace(dimension, when=when)

    def _where_it_counts(self, name: str, spec: Any, default: Any) -> Any:
        """Switched off for the other strategies, so that it makes no new trial of theirs."""
        owners = [strategy for strategy, names in self.names.items() if name in names.values()]
        try:
            dimension = parse_dimension(spec, default)
        except InputError as error:
            raise InputError(f"space.{name}: {error}") from None
        if dimension is None or len(owners) == len(self.rules):
            return spec
        return replace(dimension, when={CHOICE: owners, **dimension.when})

    def _for_one(self, strategy: str, constraint: str) -> str:
        spelt = {own: repr(value) for own, value in self.defaults[strategy].items()} | self.names[strategy]
        return f"{CHOICE} != {strategy!r} or ({_WORDS.sub(lambda word: spelt.get(word[0], word[0]), constraint)})"

    def _own(self, params: Params) -> Params:
        return {own: params[outer] for own, outer in self.names[params[CHOICE]].items()}

    def chosen(self, params: Params) -> tuple[OptionRule, Params]:
        rule = self.rules[params[CHOICE]]
        return rule, {**rule.takes.defaults, **self._own(params)}

    def label(self, params: Params) -> str:
        side = _SIDES.get(str(self._own(params).get("side")))
        return f"{params[CHOICE]}, {side}" if side else str(params[CHOICE])

    def in_words(self, params: Params) -> str:
        """The parameters that play a part in a trial."""
        others = {CHOICE, *(outer for names in self.names.values() for outer in names.values())}
        own = self._own(params) | {name: params[name] for name in self.space.dimensions if name not in others}
        return ", ".join(f"{name} {value}" for name, value in own.items() if name != "side")


def _declared(rule: OptionRule) -> Params:
    """A built-in is tried both bought and sold."""
    has_sides = rule.enter in BUILTINS.values() and "side" in rule.signature.names
    return ({"side": list(_SIDES)} if has_sides else {}) | dict(spec_of(rule.enter).space)
