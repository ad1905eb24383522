"""An era study's part of a study file. Its data and costs are those of any bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from truetune.bars.account import Broker
from truetune.bars.eras.settings import EraSettings
from truetune.bars.strategy import BarStrategy
from truetune.bars.venue import BarVenue
from truetune.core.errors import InputError
from truetune.core.waist import Resolver


@dataclass(frozen=True)
class _EraStudy:
    truetune_venue: ClassVar[str] = "eras"


class EraVenue(BarVenue):
    builtins: ClassVar[Any] = {"eras": _EraStudy()}
    keys: ClassVar = ("costs", "account", "read", "eras")
    default_objective: ClassVar = "skill"

    def __init__(self, tables: Mapping[str, Any], resolve: Resolver) -> None:
        super().__init__({key: value for key, value in tables.items() if key != "eras"}, resolve)
        self.eras = EraSettings.parse(tables.get("eras", {}), "eras")
        self.holdout = str(self.eras.test), "eras.test"

    def describe(self) -> dict[str, Any]:
        eras = self.eras.model_dump(mode="json", exclude={"features"})
        keys = {key: value for key, value in super().describe().items() if key in self.keys}
        return keys | {"eras": eras | {"features": self._resolve.named(self.eras.features)}}

    def strategy(self, definition: Any, space: Mapping[str, Any], constraints: Sequence[str]) -> BarStrategy:
        from truetune.bars.eras.strategy import EraStrategy
        from truetune.bars.features.catalogue import named_features

        if not isinstance(definition, _EraStudy):
            raise InputError('an era study has strategy = "eras"; list your own functions in eras.features')
        features = named_features(self.eras.features, self._resolve, "eras.features")
        broker = Broker(self.settings.account, self.settings.costs, equal_slots=True)
        return EraStrategy(features, self.eras, space, constraints, broker)
