"""A PatchTST classifier (Nie, Nguyen, Sinthong and Kalagnanam, 2023), trained with AdamW on a cosine schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truetune.core.arrays import Floats
from truetune.core.errors import InputError
from truetune.core.space import Params
from truetune.learn.model import Fitted, Training
from truetune.learn.sequences import ONE_AT_A_TIME, SequenceModel, Windows, device_for

_FARTHEST = 5.0  # standard deviations; one crash must not swamp the attention


@dataclass(frozen=True)
class Network(Fitted):
    """Each feature is cut into patches and encoded alone, by shared weights; the head sees their mean."""

    layers: Any
    lookback: int
    centre: NDArray[np.float32]  # of the training rows
    scale: NDArray[np.float32]
    shape: tuple[Params, int, int]  # what `layers` was built from

    def __getstate__(self) -> dict[str, Any]:
        weights = {name: each.cpu().numpy() for name, each in self.layers.state_dict().items()}
        return vars(self) | {"layers": weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import torch

        layers = _layers(*state["shape"])
        layers.load_state_dict({name: torch.tensor(each) for name, each in state["layers"].items()})
        vars(self).update(state, layers=layers.to(device_for(state["shape"][0]["device"])).eval())

    def logits(self, windows: Windows) -> Any:
        import torch

        layers, patch = self.layers, self.layers["patch"].in_features
        scaled = np.nan_to_num((windows.array(self.lookback) - self.centre) / self.scale).clip(
            -_FARTHEST, _FARTHEST
        )
        series = torch.from_numpy(scaled).to(layers["head"].weight.device).transpose(1, 2)
        patches = torch.nn.functional.pad(series, (-self.lookback % patch, 0)).unflatten(2, (-1, patch))
        # Unlike the paper's, the tokens know their feature: order flow and volatility mean different things.
        tokens = layers["patch"](patches) + layers["place"].weight + layers["feature"].weight[:, None]
        encoded = layers["encoder"](tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2])
        return layers["head"](encoded.mean(dim=1).flatten(1))

    def predict(self, features: Any, size: int | None = None) -> Floats:
        import torch

        windows: Windows = features
        with torch.no_grad():
            return windows.in_batches(lambda batch: self.logits(batch).softmax(dim=1).cpu().numpy())


class PatchTST(SequenceModel):
    space: Mapping[str, Any] = {
        "batch_size": [64, 128, 256],
        "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
        "dropout": {"low": 0.0, "high": 0.3, "step": 0.05},
        "patch_len": [4, 8, 16],
    }
    defaults: Mapping[str, Any] = {
        "lookback": 60,
        "patch_len": 8,
        "d_model": 128,
        "n_heads": 4,
        "n_layers": 3,
        "ffn_dim": 256,
        "dropout": 0.1,
        "epochs": 50,
        "batch_size": 256,
        "learning_rate": 5e-4,
        "device": "auto",
    }

    def fit(self, params: Params, training: Training) -> Network:
        import torch

        rows, device, size = training.rows, device_for(params["device"]), params["batch_size"]
        windows: Any = rows.features
        if not rows.classes:
            raise InputError('PatchTST predicts classes; set learn.label to "barrier" or "direction"')
        latest = windows.array(1)[:, 0]
        target = torch.tensor(rows.target, dtype=torch.int64, device=device)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()
        order = np.random.default_rng(training.seed)
        with ONE_AT_A_TIME, torch.random.fork_rng():
            torch.manual_seed(training.seed)
            layers = _layers(*(shape := (params, len(rows.names), rows.classes))).to(device)
            network = Network(
                layers, params["lookback"], latest.mean(axis=0), latest.std(axis=0) + 1e-12, shape
            )
            optimiser = torch.optim.AdamW(layers.parameters(), lr=params["learning_rate"])
            steps = params["epochs"] * math.ceil(len(rows) / size)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
            for _ in range(params["epochs"]):
                for batch in np.split(order.permutation(len(rows)), range(size, len(rows), size)):
                    logits = network.logits(windows[batch])
                    losses: Any = torch.nn.functional.cross_entropy(logits, target[batch], reduction="none")
                    optimiser.zero_grad()
                    (losses * losses.new_tensor(weights[batch])).mean().backward()
                    optimiser.step()
                    schedule.step()
        layers.eval()
        return network


def _layers(params: Params, features: int, classes: int) -> Any:
    from torch import nn

    width, patches = params["d_model"], math.ceil(params["lookback"] / params["patch_len"])
    block = nn.TransformerEncoderLayer(
        width, params["n_heads"], params["ffn_dim"], params["dropout"], "gelu", batch_first=True
    )
    return nn.ModuleDict(
        {
            "patch": nn.Linear(params["patch_len"], width),
            "place": nn.Embedding(patches, width),
            "feature": nn.Embedding(features, width),
            "encoder": nn.TransformerEncoder(block, params["n_layers"], enable_nested_tensor=False),
            "head": nn.Linear(width * patches, classes),
        }
    )
