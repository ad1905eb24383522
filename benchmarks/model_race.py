"""All five models on a year of real 5-minute bars. The sequence models are cut down to suit two CPU cores."""

import tempfile
import time

from benchmarks._tools import real_data, show

SPACE = {
    "horizon": 12,
    "threshold": {"low": 0.0, "high": 0.1, "step": 0.02},
    "veto": {"low": 0.5, "high": 0.55, "step": 0.01},
    "forest_n_estimators": 100,
    "patchtst_d_model": 16,
    "patchtst_n_heads": 2,
    "patchtst_n_layers": 1,
    "patchtst_ffn_dim": 32,
    "patchtst_epochs": 2,
    "patchtst_patch_len": [8, 16],
    "chronos_context": 128,
}
LEARN = {
    "models": ["forest", "lightgbm", "meta", "patchtst", "chronos"],
    "every": 12,
    "splits": "combinatorial",
    "folds": 4,
    "checkpoint": "amazon/chronos-bolt-tiny",
}


def main():
    import truetune

    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        result = truetune.tune(
            "race",
            real_data("bars/crypto_5m"),
            learn=LEARN,
            space=SPACE,
            costs={"fee_bps": 5, "slippage_bps": 1, "borrow_rate": 0},
            sampler="random",
            trials=20,
            prune=False,
            audit={"evidence": False},
            workers=1,
            folder=folder,
        )
    show(result.report_items[0].header, result.report_items[0].rows)
    print(f"\n{result}\n\n{time.process_time() - began:.0f} CPU seconds")
