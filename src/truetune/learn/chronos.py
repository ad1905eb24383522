"""Chronos-Bolt (Ansari and others, 2024): a pretrained forecaster of one series, used with no training."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from truetune.core.arrays import Floats
from truetune.core.clock import format_time, parse_time
from truetune.core.errors import InputError
from truetune.core.folders import cache_folder, is_writable
from truetune.core.space import Params
from truetune.learn.model import Fitted, Training
from truetune.learn.sequences import SequenceModel, Windows, device_for

_RELEASED = "2024-11-26"  # of amazon/chronos-bolt-*


def _hub_options() -> dict[str, Any]:
    """With no writable home, the hub's cache cannot be made, and the file of its token may not open."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if os.access(HF_HUB_CACHE, os.R_OK) or is_writable(Path(HF_HUB_CACHE).absolute()):
        return {}
    ours = cache_folder()
    return {"cache_dir": ours and ours / "models", "token": os.environ.get("HF_TOKEN", False)}


@lru_cache(maxsize=2)
def _pipeline(checkpoint: str, contents: str, device: str) -> Any:
    from chronos import ChronosBoltPipeline

    try:
        pipeline = ChronosBoltPipeline.from_pretrained(checkpoint, use_safetensors=True, **_hub_options())
    except (OSError, ValueError, AssertionError) as error:
        raise InputError(
            f"learn.checkpoint: {checkpoint!r} is neither a folder nor a hub model that loads as Chronos-Bolt: "
            f"{str(error).partition(chr(10))[0]}"
        ) from None
    pipeline.model.to(device)
    return pipeline


@dataclass(frozen=True)
class _Pretrained(Fitted):
    # The checkpoint, its contents and the device: its weights stay where they are.
    source: tuple[str, str, str]
    context: int
    horizon: int

    @property
    def pipeline(self) -> Any:
        return _pipeline(*self.source[:2], device_for(self.source[2]))

    def predict(self, features: Any, size: int | None = None) -> Floats:
        windows: Windows = features
        return windows.in_batches(self._medians)

    def _medians(self, batch: Windows) -> Floats:
        """The median forecasts summed over the horizon, in the context's standard deviations."""
        import torch

        returns = batch.array(self.context)[:, :, 0]
        quantiles = self.pipeline.predict(torch.from_numpy(returns), self.horizon).numpy()
        spread = np.nanstd(returns, axis=1) * np.sqrt(self.horizon)
        return np.asarray(
            quantiles[:, self.pipeline.quantiles.index(0.5)].sum(axis=1) / np.where(spread, spread, np.inf)
        )


class Chronos(SequenceModel):
    """Its one feature is the log return. `contents` is a digest of the files, when `checkpoint` is a folder."""

    needs, learns = "chronos", False
    defaults: Mapping[str, Any] = {"context": 512, "device": "auto"}

    def __init__(self, checkpoint: str, contents: str = "") -> None:
        self.checkpoint, self.contents = checkpoint, contents

    def fit(self, params: Params, training: Training) -> Fitted:
        return _Pretrained(
            (self.checkpoint, self.contents, params["device"]), params["context"], params["horizon"]
        )

    def warning(self, first: int, trained_up_to: date | None = None) -> str | None:
        """What to tell of results that start at the time `first`."""
        if trained_up_to:
            if first > parse_time(str(trained_up_to)):
                return None
            why = f"it was trained up to {trained_up_to}"
        elif self.contents or not self.checkpoint.startswith("amazon/chronos-bolt-"):
            why = "what it was trained on is not known"
        elif first <= parse_time(_RELEASED):
            why = f"it was released on {_RELEASED}"
        else:
            return None
        return (
            f"Dates from {format_time(first)} may lie inside the training data of {self.checkpoint} ({why}), "
            "which would flatter its results."
        )
