"""Run the model in this folder with Paddle Inference twice, and print how the results differ.

The first run stops before the pass that is at fault, and the second after it. settings.json has
both lists of passes. This needs only Paddle and NumPy.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent


def predict(onednn: bool, passes: list[str], deleted: list[str]) -> dict[str, Any]:
    from paddle import inference

    config = inference.Config(str(FOLDER / "model.json"), str(FOLDER / "model.pdiparams"))
    config.disable_gpu()
    config.disable_glog_info()
    if onednn:
        config.enable_onednn()
    else:
        config.disable_onednn()
    config.enable_custom_passes(passes, True)
    for name in deleted:
        config.delete_pass(name)
    predictor = inference.create_predictor(config)
    inputs = np.load(FOLDER / "inputs.npz")
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    names = predictor.get_output_names()
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in names}


def main() -> int:
    settings = json.loads((FOLDER / "settings.json").read_text("utf-8"))
    before = predict(**settings["before"])
    print(f"Paddle runs the model without {settings['pass']}. With it:", flush=True)
    after = predict(**settings["after"])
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
