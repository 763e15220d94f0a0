"""Training a small network: add gradients and optimizer steps, functionalize, and run in a loop."""

from pathlib import Path

import numpy as np

import irtool
from irtool import Builder, Program, pd

WEIGHTS = ("w1", "w2")


def training_step() -> Program:
    step = irtool.apply(irtool.load(Path(__file__).with_name("mlp.ir")), "vjp{wrt=w1,w2 seed=ones}")
    with Builder(step.block):
        for name in WEIGHTS:
            pd.sgd_(step.inputs[name], 0.2, step.outputs[f"{name}@GRAD"])
    return irtool.apply(step, "functionalize")


def train(steps: int = 500) -> list[float]:
    random, step = np.random.default_rng(0), training_step()
    x = random.uniform(-1, 1, (64, 2))
    data = {"x": x, "target": np.sin(2 * x[:, :1] - x[:, 1:])}
    weights = {"w1": random.normal(size=(2, 8)), "w2": random.normal(size=(8, 1)) / 4}
    losses = []
    for _ in range(steps):
        outputs = irtool.run(step, data | weights)
        weights = {name: outputs[f"{name}@UPDATED"] for name in WEIGHTS}
        losses.append(float(outputs["loss"]))
    return losses


if __name__ == "__main__":
    losses = train()
    print(f"the loss falls from {losses[0]:.4f} to {losses[-1]:.4f}")
