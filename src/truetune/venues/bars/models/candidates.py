"""The models of a study (one, or those in a race), each with its policy, and the one space of them all."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from truetune.core.calling import Signature, name_of
from truetune.core.digest import digest
from truetune.core.dimensions import Choice
from truetune.core.errors import InputError, unknown
from truetune.core.space import Params, Space
from truetune.core.venue import Resolver
from truetune.learn.catalogue import as_model
from truetune.learn.chronos import Chronos
from truetune.learn.forecasts import Forecaster
from truetune.learn.forest import ForestForecaster
from truetune.learn.patchtst import PatchTST
from truetune.learn.sequences import SequenceModel
from truetune.learn.stack import WEIGH_BY_SHARPE, Primary, Stack
from truetune.venues.bars.layout import EXITS
from truetune.venues.bars.models.dataset import Inputs, RowMaker
from truetune.venues.bars.models.own_label import OwnLabel
from truetune.venues.bars.models.policies import BY_SHARPE, POLICIES
from truetune.venues.bars.models.settings import MODEL_NAMES, RACE, Label, LearnSettings
from truetune.venues.bars.orders import check_exit
from truetune.venues.bars.rules import spec_of

MODEL = "model"  # the parameter that says which candidate of a race a trial runs
_SHARES = ("primary_weight", "veto", "full_size")
_POSITIVE = ("barrier", "kelly_fraction", "win_loss_ratio", "volatility_target")


@dataclass(frozen=True)
class Candidate:
    name: str
    prefix: str  # of its model's parameters in the space: none, unless it is in a race
    forecaster: Forecaster
    policy: Callable[..., Any]
    signature: Signature  # of the policy

    @property
    def inputs(self) -> Inputs:
        if isinstance(self.forecaster.model, Chronos):
            return "returns"
        return "windows" if isinstance(self.forecaster.model, SequenceModel) else "rows"

    @property
    def default_label(self) -> Label:
        source = getattr(self.forecaster.model, "source", None)
        if hasattr(source, "__sklearn_tags__"):
            from sklearn.base import RegressorMixin, is_regressor

            if issubclass(source, RegressorMixin) if inspect.isclass(source) else is_regressor(source):
                return "return"
        return "barrier" if self.name in ("lightgbm", "meta", "patchtst") else "direction"


def candidates_of(model: Any, settings: LearnSettings, resolve: Resolver) -> dict[str, Candidate]:
    racing = isinstance(model, str) and model == RACE
    if settings.models is not None and not racing:
        raise InputError(f'learn.models lists those in a race; set strategy = "{RACE}", or remove it')
    if racing and len(settings.models or ()) < 2:
        raise InputError('a race needs two models or more, such as learn.models = ["forest", "lightgbm"]')
    candidates: dict[str, Candidate] = {}
    for given in (settings.models or ()) if racing else [model]:
        built_in = isinstance(given, str) and ":" not in given
        name = given.rpartition(":")[2].lower() if isinstance(given, str) else name_of(given).lower()
        if name in candidates:
            raise InputError(
                f"learn.models: two are called {name!r}; to compare settings, list them in [space]"
            )
        if built_in:
            forecaster = _built_in(name, settings, resolve)
        else:
            forecaster = Forecaster(as_model(resolve.code(given) if racing else given, votes=True))
        usual = "ensemble" if isinstance(forecaster, Stack) else "side"
        policy = _policy(settings.policy or usual, resolve)
        prefix = f"{name}_" if racing else ""
        candidates[name] = Candidate(name, prefix, forecaster, policy, Signature.of(policy, 2, ()))
    if settings.monotone and not any(isinstance(each.forecaster, Primary) for each in candidates.values()):
        raise InputError('learn.monotone applies only to the models "lightgbm" and "meta"')
    return candidates


def _built_in(name: str, settings: LearnSettings, resolve: Resolver) -> Forecaster:
    if name not in MODEL_NAMES:
        raise InputError(
            f'learn.models: {unknown("model", name, MODEL_NAMES)} (your own is named as "file.py:name")'
        )
    if name in ("lightgbm", "meta"):
        return (Stack if name == "meta" else Primary)(settings.monotone)
    if name == "forest":
        return ForestForecaster()
    if name != "chronos":
        return Forecaster(PatchTST() if name == "patchtst" else as_model(name))
    folder = Path(resolve.path(settings.checkpoint))
    if not folder.is_dir():
        return Forecaster(Chronos(settings.checkpoint))
    files = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
    # Handed over as code, so that other weights show in the run's fingerprint.
    [contents] = resolve.code([digest(*(file.read_bytes() for file in files))])
    return Forecaster(Chronos(str(folder), contents))


def _policy(given: Any, resolve: Resolver) -> Callable[..., Any]:
    if isinstance(given, str) and ":" not in given:
        if given.lower() not in POLICIES:
            raise InputError(
                f'learn.policy: {unknown("policy", given, POLICIES)} (your own is named as "file.py:name")'
            )
        return POLICIES[given.lower()]
    policy: Callable[..., Any] = resolve.code(given)
    if not callable(policy):
        raise InputError(f"learn.policy must be a name or a function, not {given!r}")
    return policy


@dataclass(frozen=True)
class Stages:
    """The space, and which stage each parameter belongs to."""

    space: Space
    rows: tuple[str, ...]  # the features' and the label's
    models: Mapping[str, tuple[str, ...]]  # by candidate

    @classmethod
    def of(
        cls,
        maker: RowMaker,
        candidates: Mapping[str, Candidate],
        given: Mapping[str, Any],
        constraints: Sequence[str],
    ) -> "Stages":
        specs, defaults, on_offer = _row_parameters(maker, given)
        rows = tuple({**defaults, **specs})
        defaults |= {name: 0 if name == "max_bars" else 0.0 for name in EXITS if name in given}
        shared = [*on_offer, *EXITS, *(name for each in candidates.values() for name in each.signature.names)]
        unclaimed = {name: spec for name, spec in given.items() if name not in shared}
        models, users = {}, dict[str, list[str]]()  # `users`: the candidates that each parameter matters to
        for candidate in sorted(candidates.values(), key=lambda each: -len(each.prefix)):
            own = {name: unclaimed.pop(name) for name in list(unclaimed) if name.startswith(candidate.prefix)}
            model_specs, model_defaults = _model_parameters(candidate, own, shared)
            models[candidate.name] = tuple({**model_specs, **model_defaults, **own})
            policy, taken = spec_of(candidate.policy), candidate.signature
            taken.check({*policy.space, *(name for name in given if name in taken.names)})
            specs = {**model_specs, **specs, **policy.space}
            defaults |= {**model_defaults, **taken.defaults}
            constraints = [*constraints, *policy.constraints]
            for name in (*models[candidate.name], *taken.names):
                users.setdefault(name, []).append(candidate.name)
        if unclaimed:
            raise InputError(f"space: {unknown('parameter', next(iter(unclaimed)), [*users, *shared])}")
        space = Space.parse({**specs, **given}, defaults, constraints)
        if "horizon" in space.dimensions and isinstance(maker.label, OwnLabel) and maker.label.column:
            raise InputError("space.horizon says when the label's column is known, so give it one value")
        for params in space.corners():
            for name, value in params.items():
                _check_value(name, value)
        refitting = {*rows, *(name for own in models.values() for name in own)}
        space = replace(space, cheap=tuple(name for name in space.dimensions if name not in refitting))
        return cls(_raced(space, list(candidates), users) if len(candidates) > 1 else space, rows, models)

    def of_rows(self, params: Params) -> Params:
        return {name: params[name] for name in self.rows}

    def of_model(self, candidate: Candidate, params: Params) -> Params:
        own = {name.removeprefix(candidate.prefix): params[name] for name in self.models[candidate.name]}
        if isinstance(candidate.forecaster, Stack) and params.get("primary_weight") == BY_SHARPE:
            own[WEIGH_BY_SHARPE] = True
        return own | ({"horizon": params["horizon"]} if candidate.inputs == "returns" else {})

    def refitting(self, candidate: Candidate) -> Space:
        """The searched parameters that change the candidate's fits, under its model's own names."""
        names = (*self.rows, *self.models[candidate.name])
        searched = {name: each for name, each in self.space.dimensions.items() if name in names}
        return Space({name.removeprefix(candidate.prefix): each for name, each in searched.items()})


def _row_parameters(maker: RowMaker, given: Mapping[str, Any]) -> tuple[Params, Params, list[str]]:
    """The ranges and defaults of the features and the label, and every name that a study may add to them."""
    if maker.label == "barrier" and (exits := given.keys() & EXITS):
        raise InputError(
            f"space.{min(exits)}: barrier trades end at their barriers; tune barrier and horizon"
        )
    features = (*maker.features, *maker.context, *maker.label_function)
    horizon = maker.settings.horizon or (isinstance(maker.label, OwnLabel) and maker.label.horizon) or 5
    label = {"horizon": horizon} | ({"barrier": 1.0} if maker.label == "barrier" else {})
    specs = {name: spec for each in features for name, spec in each.space.items()}
    settings = {name: value for each in features for name, value in each.defaults.items()}
    settings.pop("label_horizon", None)  # that is `horizon`
    defaults = label | {name: settings[name] for name in (*specs, *given) if name in settings}
    return specs, defaults, [*label, *settings, *specs]


def _model_parameters(candidate: Candidate, given: Params, shared: Sequence[str]) -> tuple[Params, Params]:
    """The model's ranges and defaults, under their names in the study. Refuses a wrong name in `given`."""
    forecaster, prefix = candidate.forecaster, candidate.prefix
    own = {name.removeprefix(prefix): spec for name, spec in given.items()}
    try:
        forecaster.check(own)
    except InputError:
        offered = [*shared, *(prefix + name for name in forecaster.defaults)]
        for name in given.keys() - set(offered):
            if "did you mean" in (nearest := unknown("parameter", name, offered)):
                raise InputError(f"space: {nearest}") from None
        raise
    specs = {prefix + name: spec for name, spec in forecaster.model.space.items()}
    return specs, {prefix + name: value for name, value in forecaster.defaults_of(own).items()}


def _check_value(name: str, value: Any) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    by_sharpe = (name, value) == ("primary_weight", BY_SHARPE)
    if name in EXITS:
        check_exit(name, value)
    elif name == "horizon" and not (isinstance(value, int) and value >= 1):
        raise InputError(f"space.horizon counts whole bars from 1 up, not {value!r}")
    elif name in _POSITIVE and not (is_number and value > 0):
        raise InputError(f"space.{name} must be a number above 0, not {value!r}")
    elif name in _SHARES and not (is_number and 0 <= value <= 1) and not by_sharpe:
        raise InputError(f"space.{name} is a share from 0 to 1, not {value!r}")


def _raced(space: Space, names: list[str], users: Mapping[str, list[str]]) -> Space:
    """`space` with a choice of model, and each parameter switched off for the models that do not use it."""
    dimensions = {
        name: replace(each, when={**each.when, MODEL: users[name]}) if name in users else each
        for name, each in space.dimensions.items()
    }
    return replace(space, dimensions={MODEL: Choice(names), **dimensions})
