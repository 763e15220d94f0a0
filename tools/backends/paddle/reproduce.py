"""Run the model in this folder with Paddle Inference twice, and print how the results differ.

The first run stops before the pass that is at fault, and the second after it. settings.json has
both lists of passes. This needs only Paddle and NumPy.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent
MODEL, WEIGHTS, INPUTS = "model.json", "model.pdiparams", "feed.npz"
OPTIMIZED = "_optimized.json"


def predict(
    folder: Path,
    onednn: bool,
    passes: Sequence[str] | None,
    deleted: Sequence[str],
    keep: bool = False,
) -> dict[str, Any]:
    """With `keep`, Paddle saves the program that its passes made, as OPTIMIZED."""
    from paddle import inference

    config = inference.Config(str(folder / MODEL), str(folder / WEIGHTS))
    config.disable_gpu()
    if onednn:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    if passes is not None:
        config.enable_custom_passes(list(passes), True)
    for name in deleted:
        config.delete_pass(name)
    if keep:
        config.enable_save_optim_model(True)
        config.set_optim_cache_dir(str(folder))
    predictor = inference.create_predictor(config)
    with np.load(folder / INPUTS, allow_pickle=False) as inputs:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    names = predictor.get_output_names()
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in names}


def main() -> int:
    os.environ.setdefault("GLOG_minloglevel", "1")  # Paddle logs each pass
    settings = json.loads((FOLDER / "settings.json").read_text("utf-8"))
    before = predict(FOLDER, **settings["before"])
    print(f"Paddle runs the model without {settings['pass']}. With it:", flush=True)
    after = predict(FOLDER, **settings["after"])
    for name, expected in before.items():
        if after[name].shape != expected.shape:
            print(f"{name} has the shape {after[name].shape}, not {expected.shape}")
        else:
            change = np.abs(after[name].astype(complex) - expected).max(initial=0)
            largest = np.abs(expected).max(initial=0)
            print(f"{name} changes by up to {change:.3g}; it is up to {largest:.3g}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
