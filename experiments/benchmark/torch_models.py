"""The embeddings and the transformer in PyTorch, at our shapes, for the benchmark to time."""

import math
from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

BLOCKS, HEADS = 3, 8


class Embedding(nn.Module):
    """PLR if the run has frequencies, and otherwise T-LR with as many bins as it may have."""

    def __init__(self, inputs: int, run: Mapping[str, float]) -> None:
        super().__init__()
        self.periodic = "frequencies" in run
        encoded = int(2 * run["frequencies"] if self.periodic else run["max_leaves"])
        self.rates = nn.Parameter(torch.randn(inputs, 1, encoded // 2)) if self.periodic else None
        self.register_buffer("starts", torch.linspace(-3, 3, encoded))
        self.kernel = nn.Parameter(torch.randn(inputs, encoded, int(run["embedding"])) / encoded)
        self.bias = nn.Parameter(torch.zeros(inputs, 1, int(run["embedding"])))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.T[:, :, None]
        if self.periodic:
            angles = 2 * math.pi * x * self.rates
            encoded = torch.cat([angles.cos(), angles.sin()], dim=2)
        else:
            encoded = (x - self.starts).mul_(len(self.starts) / 6).clamp_(0, 1)
        return torch.baddbmm(self.bias, encoded, self.kernel).relu_().transpose(0, 1).flatten(1)


class Transformer(nn.Module):
    def __init__(self, inputs: int, width: int, run: Mapping[str, float]) -> None:
        super().__init__()
        self.run, hidden = run, 4 * width // 3
        self.kernel, self.bias = (
            nn.Parameter(torch.randn(inputs + 1, width) / width) for _ in "kb"
        )
        sizes = {"q": (width, width), "kv": (width, 2 * width), "out": (width, width)}
        sizes |= {"ffn_in": (width, 2 * hidden), "ffn_out": (hidden, width)}
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {name: nn.Linear(*size) for name, size in sizes.items()}
                | {
                    "first": nn.LayerNorm(width) if index else nn.Identity(),
                    "second": nn.LayerNorm(width),
                }
            )
            for index in range(BLOCKS)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = functional.pad(x, (1, 0))[:, :, None] * self.kernel + self.bias
        for index, block in enumerate(self.blocks):
            normed, kept = block["first"](tokens), slice(1 if index == BLOCKS - 1 else None)
            q, k, v = (
                each.unflatten(2, (HEADS, -1)).transpose(1, 2)
                for each in (block["q"](normed[:, kept]), *block["kv"](normed).chunk(2, dim=2))
            )
            mixed = functional.scaled_dot_product_attention(
                q, k, v, dropout_p=self.run["attention_dropout"]
            )
            tokens = tokens[:, kept] + block["out"](mixed.transpose(1, 2).flatten(2))
            values, gates = block["ffn_in"](block["second"](tokens)).chunk(2, dim=2)
            tokens = tokens + block["ffn_out"](
                functional.dropout(values * gates.relu(), self.run["dropout"])
            )
        return self.head(tokens[:, 0])
