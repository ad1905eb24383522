"""An era study's part of a study file. Its data and costs are those of any bars."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from truetune.core.errors import InputError
from truetune.core.strategy import Strategy
from truetune.core.venue import Resolver, StrategySpec
from truetune.venues.bars.broker import Broker
from truetune.venues.bars.data import BarData
from truetune.venues.bars.eras.settings import EraSettings
from truetune.venues.bars.null_model import MirroredBars
from truetune.venues.bars.signal import BarStrategy
from truetune.venues.bars.simulator import BarSimulator
from truetune.venues.bars.venue import BarVenue


@dataclass(frozen=True)
class _EraStudy:
    truetune_venue: ClassVar[str] = "eras"


class EraVenue(BarVenue):
    builtins: ClassVar[Any] = {"eras": _EraStudy()}
    keys: ClassVar = ("costs", "account", "read", "eras")
    default_objective = "skill"

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver, spec: StrategySpec) -> None:
        super().__init__({key: value for key, value in tables.items() if key != "eras"}, resolve, spec)
        self.asks_about_jumps = True
        self.eras = EraSettings.parse(tables.get("eras", {}), "eras")
        self.holdout = str(self.eras.test), "eras.test"

    def describe(self, data: BarData) -> dict[str, Any]:
        eras = self.eras.model_dump(mode="json", exclude={"features", "size_features"})
        keys = {key: value for key, value in super().describe(data).items() if key in self.keys}
        listed = {"features": self.eras.features, "size_features": self.eras.size_features}
        return keys | {"eras": eras | self.resolve.named({key: own for key, own in listed.items() if own})}

    def strategy(self) -> BarStrategy:
        from truetune.venues.bars.eras.signal import EraSignal
        from truetune.venues.bars.features.catalogue import named_features

        if not isinstance(self.spec.definition, _EraStudy):
            raise InputError('an era study has strategy = "eras"; list your own functions in eras.features')
        features = named_features(self.eras.features, self.resolve, "eras.features")
        own = self.eras.size_features
        of_size = features if own is None else named_features(own, self.resolve, "eras.size_features")
        broker = Broker(self.settings.account, self.settings.costs, equal_slots=True)
        signal = EraSignal(features, of_size, self.eras, self.spec)
        return Strategy(signal, BarSimulator(broker, largest_batch=1), MirroredBars())
