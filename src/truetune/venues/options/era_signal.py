"""A model that an era study has fitted, as the signal of an option strategy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import field_validator

from truetune.core.arrays import Floats
from truetune.core.clock import parse_time
from truetune.core.errors import InputError, some_of
from truetune.core.settings import Settings
from truetune.core.space import Params
from truetune.core.venue import Resolver
from truetune.io.documents import read_json
from truetune.venues.bars.data import BarData
from truetune.venues.bars.features.catalogue import FEATURES
from truetune.venues.bars.features.feature import Feature


class EraChoice(Settings):
    """`options.signal`, where it names an era study."""

    era: str | dict[str, Any]  # a run folder, its `models.json`, or `result.models`
    model: Literal["size", "direction"] = "size"

    @field_validator("era", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        return str(given) if isinstance(given, Path) else given

    def spelt_out(self, resolve: Resolver) -> dict[str, Any]:
        """With the model's own numbers in place of a path, so that a record needs no other run."""
        models: Any = self.era
        if isinstance(models, str):
            path = Path(resolve.path(models))
            if not (path := path / "models.json" if path.is_dir() else path).is_file():
                raise InputError(f"options.signal: there is no {path}; name the run folder of an era study")
            models = read_json(path, "an era study's models")
        try:
            fitted = {name: models[self.model][name] for name in ("fitted_up_to", "intercept", "terms")}
            return {"era": {"features": dict(models["features"]), self.model: fitted}, "model": self.model}
        except (KeyError, TypeError):
            raise InputError(
                f"options.signal: `era` holds no {self.model} model; give an era study's run folder, or its "
                "result.models"
            ) from None


@dataclass(frozen=True, eq=False)
class EraModel:
    """Its numbers are fixed, so no trial, cut or copy of the data costs a fit."""

    features: tuple[Feature, ...] = field(repr=False)
    fitted: Mapping[str, Any] = field(repr=False)
    space: ClassVar[Params] = {}
    defaults: ClassVar[Params] = {}

    @classmethod
    def of(cls, signal: Mapping[str, Any], listed: tuple[Feature, ...]) -> "EraModel":
        """`signal` is spelt out. `listed` are the features that are not built in."""
        fitted, known = signal["era"][signal["model"]], FEATURES | {each.name: each for each in listed}
        settings = signal["era"]["features"]
        # A feature that gives several columns is the first part of their names.
        owners = {
            max((name for name in settings if f"{term}_".startswith(f"{name}_")), key=len)
            for term in fitted["terms"]
        }
        if lacking := owners - known.keys():
            raise InputError(
                f"options.signal: the era model reads {some_of(lacking)}; list that in options.features, as it "
                "stood in the era study"
            )
        return cls(
            tuple(replace(known[name], settings=tuple(settings[name].items())) for name in sorted(owners)),
            fitted,
        )

    @cached_property
    def seen_up_to(self) -> int:
        return parse_time(self.fitted["fitted_up_to"])

    def tuned(self, params: Params) -> "EraModel":
        return self

    def values(self, data: BarData) -> Floats:
        columns = {name: values for each in self.features for name, values in each.columns(data).items()}
        score = np.full(data.offsets[-1], float(self.fitted["intercept"]))
        for name, term in self.fitted["terms"].items():
            score += term["coefficient"] * (columns[name] - term["mean"]) / term["scale"]
        return score
