"""ERM in PyTorch, two ways, for the benchmark to time.

Both do the work of our trainer: sample a batch for each run, apply dropout, and update with AdamW
at the run's own rate. Both use the fused optimiser, and cut their dropout masks from 64-bit draws,
which beats `F.dropout`. On a CPU they run one single-threaded process on each core, and flush
denormals.
"""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from experiments.benchmark.torch_models import Embedding, Transformer

Hparams = Mapping[str, float]
Step = Callable[[], object]


class Problem(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    model: str
    width: int
    batch_size: int
    device: str
    precision: str
    mode: str  # "eager", "compile", or "graph" for a CUDA graph of the whole step


def lean(
    problem: Problem, inputs: torch.Tensor, targets: torch.Tensor, runs: Sequence[Hparams]
) -> Step:
    """A plain loop's step, for a single run."""
    (run,) = runs
    if problem.model == "ft_transformer":
        first, layers = Transformer(inputs.shape[1], problem.width, run), []
    else:
        first = Embedding(inputs.shape[1], run) if "embedding" in run else torch.nn.Identity()
        layers = [torch.nn.Linear(*shape) for shape in _shapes(problem, run)]
    params = [param for each in (first, *layers) for param in each.parameters()]
    optimizer = torch.optim.AdamW(
        params,
        run["lr"],
        weight_decay=run["weight_decay"],
        fused=True,
        capturable=problem.mode == "graph",
    )
    dropout = _dropout(
        torch.tensor(run["dropout"]), (problem.batch_size, problem.width), len(layers) - 1
    )

    def loss_of(
        x: torch.Tensor, y: torch.Tensor, masks: list, first: Callable, layers: list
    ) -> torch.Tensor:
        x = first(x)
        for layer, mask in zip(layers[:-1], masks, strict=True):
            x = layer(x).relu_() * mask
        return ((layers[-1](x) if layers else x)[:, 0] - y).abs().mean()

    forward = _compiled(loss_of, problem)

    def step() -> None:
        rows = torch.randint(len(inputs), (problem.batch_size,))
        optimizer.zero_grad()
        batch = inputs.index_select(0, rows), targets.index_select(0, rows)
        forward(*batch, dropout(), first, layers).backward()
        optimizer.step()

    return step


def packed(
    problem: Problem, inputs: torch.Tensor, targets: torch.Tensor, runs: Sequence[Hparams]
) -> Step:
    """One step of several runs of equal depth, as batched matrix products."""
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
    optimizer = torch.optim.Adam(directions, lr=1.0, fused=True, capturable=problem.mode == "graph")
    shrink = 1 - lr * decay

    def loss_of(x: torch.Tensor, y: torch.Tensor, masks: list, params: list) -> torch.Tensor:
        for kernel, bias, mask in zip(params[0:-2:2], params[1:-2:2], masks, strict=True):
            x = torch.baddbmm(bias, x, kernel).relu_() * mask
        return (torch.baddbmm(params[-1], x, params[-2]).view(-1) - y).abs().sum() / x.shape[1]

    forward = _compiled(loss_of, problem)

    def step() -> None:
        rows = torch.randint(len(inputs), (count * problem.batch_size,))
        x = inputs.index_select(0, rows).view(count, problem.batch_size, -1)
        loss = forward(x, targets.index_select(0, rows), dropout(), params)
        for direction, gradient in zip(directions, torch.autograd.grad(loss, params), strict=True):
            direction.zero_().grad = gradient
        optimizer.step()
        with torch.no_grad():
            for param, direction in zip(params, directions, strict=True):
                param.mul_(shrink).addcmul_(direction, lr)

    return step


def train_share(
    trainer: str, problem: Problem, packs: Sequence[Sequence[Hparams]], steps: int
) -> float:
    """One process's share of the runs. Returns the seconds spent on steps, after a warm-up."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if problem.precision == "tf32" else "highest")
    if problem.device == "cuda":
        torch.set_default_device("cuda")
    wait = torch.cuda.synchronize if problem.device == "cuda" else lambda: None
    table, seconds = (torch.as_tensor(problem.inputs), torch.as_tensor(problem.targets)), 0.0
    for pack in packs:
        step = _warmed_up({"lean": lean, "packed": packed}[trainer](problem, *table, pack), problem)
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        seconds += time.perf_counter() - start
    return seconds


def _compiled(function: Callable, problem: Problem) -> Callable:
    if problem.mode != "compile":
        return function
    torch._dynamo.config.recompile_limit = 100  # each depth and size of pack is one
    return torch.compile(function, dynamic=False)


def _warmed_up(step: Step, problem: Problem) -> Step:
    if problem.mode != "graph":
        for _ in range(3):
            step()
        return step
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # as PyTorch asks, before a capture
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda alive=step: graph.replay()  # type: ignore[misc]


def _shapes(problem: Problem, run: Hparams) -> list[tuple[int, int]]:
    inputs = problem.inputs.shape[1] * int(run.get("embedding", 1))
    return list(itertools.pairwise([inputs, *[problem.width] * int(run["layers"]), 1]))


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
