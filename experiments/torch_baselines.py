"""ERM in PyTorch, two ways, for the benchmark to time.

Both do the work of our trainer: sample a batch for each run, apply dropout, and update with AdamW
at the run's own rate. Both run one single-threaded process on each core, flush denormals, use the
fused optimiser, and cut their dropout masks from 64-bit draws, which beats `F.dropout`.
"""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

Hparams = Mapping[str, float]
Step = Callable[[], torch.Tensor]


class Problem(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    width: int
    batch_size: int


def lean(problem: Problem, runs: Sequence[Hparams]) -> Step:
    """A plain loop's step, for a single run."""
    (run,) = runs
    inputs, targets = torch.from_numpy(problem.inputs), torch.from_numpy(problem.targets)
    layers = [torch.nn.Linear(*shape) for shape in _shapes(problem, run)]
    params = [param for layer in layers for param in layer.parameters()]
    optimizer = torch.optim.AdamW(params, run["lr"], weight_decay=run["weight_decay"], fused=True)
    dropout = _dropout(
        torch.tensor(run["dropout"]), (problem.batch_size, problem.width), len(layers) - 1
    )

    def step() -> torch.Tensor:
        rows = torch.randint(len(inputs), (problem.batch_size,))
        x = inputs.index_select(0, rows)
        for layer, mask in zip(layers[:-1], dropout(), strict=True):
            x = layer(x).relu_() * mask
        loss = (layers[-1](x)[:, 0] - targets.index_select(0, rows)).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def packed(problem: Problem, runs: Sequence[Hparams]) -> Step:
    """One step of several runs of equal depth, as batched matrix products."""
    inputs, targets = torch.from_numpy(problem.inputs), torch.from_numpy(problem.targets)
    count, shapes = len(runs), _shapes(problem, runs[0])
    params = [
        torch.empty(count, rows, fan_out).uniform_(-(fan_in**-0.5), fan_in**-0.5).requires_grad_()
        for fan_in, fan_out in shapes
        for rows in (fan_in, 1)
    ]
    rates, lr, decay = (
        torch.tensor([run[name] for run in runs]).view(count, 1, 1)
        for name in ("dropout", "lr", "weight_decay")
    )
    dropout = _dropout(rates, (count, problem.batch_size, problem.width), len(shapes) - 1)
    # The fused optimiser has one rate. At rate 1 from zero it leaves Adam's direction, which each
    # run then scales by its own.
    directions = [torch.zeros_like(param) for param in params]
    optimizer = torch.optim.Adam(directions, lr=1.0, fused=True)
    shrink = 1 - lr * decay

    def step() -> torch.Tensor:
        rows = torch.randint(len(inputs), (count * problem.batch_size,))
        x = inputs.index_select(0, rows).view(count, problem.batch_size, -1)
        for kernel, bias, mask in zip(params[0:-2:2], params[1:-2:2], dropout(), strict=True):
            x = torch.baddbmm(bias, x, kernel).relu_() * mask
        predictions = torch.baddbmm(params[-1], x, params[-2]).view(-1)
        loss = (predictions - targets.index_select(0, rows)).abs().sum() / problem.batch_size
        for direction, gradient in zip(directions, torch.autograd.grad(loss, params), strict=True):
            direction.zero_().grad = gradient
        optimizer.step()
        with torch.no_grad():
            for param, direction in zip(params, directions, strict=True):
                param.mul_(shrink).addcmul_(direction, lr)
        return loss.detach() / count

    return step


def train_share(
    trainer: Callable[[Problem, Sequence[Hparams]], Step],
    problem: Problem,
    packs: Sequence[Sequence[Hparams]],
    steps: int,
) -> float:
    """One process's share of the runs. Returns the seconds spent on steps, after a warm-up."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    seconds = 0.0
    for pack in packs:
        step = trainer(problem, pack)
        for _ in range(3):
            step()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        seconds += time.perf_counter() - start
    return seconds


def _shapes(problem: Problem, run: Hparams) -> list[tuple[int, int]]:
    widths = [problem.inputs.shape[1], *[problem.width] * int(run["layers"]), 1]
    return list(itertools.pairwise(widths))


def _dropout(
    rates: torch.Tensor, shape: tuple[int, ...], layers: int
) -> Callable[[], list[torch.Tensor]]:
    """A source of scaled masks, one for each layer, from 16 random bits a unit."""
    words = torch.empty(*shape[:-1], shape[-1] // 4, dtype=torch.int64)
    thresholds, scales = rates * 2**16 - 2**15, 1 / (1 - rates)
    masks = [torch.empty(shape) for _ in range(layers)]

    def draw() -> list[torch.Tensor]:
        for mask in masks:
            mask.copy_(words.random_(-(2**63), None).view(torch.int16))
            mask.ge_(thresholds).mul_(scales)
        return masks

    return draw
