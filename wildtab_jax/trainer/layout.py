"""Which lanes of a joint program apply each stage of a model, and each objective.

All of it is fixed when compiling, and is the same on every device.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.trainer.step import Program


class Section(NamedTuple):
    """A stage of a model or an objective, and the lanes that have it."""

    part: Any
    lanes: tuple[int, ...]


class Layout(NamedTuple):
    """Made by `lay_out`.

    Attributes:
        programs: Each lane's. Deeper models come first, so each level takes a leading range.
        levels: The sections at each depth. The last level has every lane's last stage.
        objectives: A section for each.
    """

    programs: tuple[Program, ...]
    levels: tuple[tuple[Section, ...], ...]
    objectives: tuple[Section, ...]

    @property
    def stages(self) -> tuple[Section, ...]:
        return tuple(itertools.chain(*self.levels))

    @property
    def everything(self) -> Section:
        return Section(None, tuple(range(len(self.programs))))


def depth(program: Program) -> int:
    return len(program.model.stages())


def lay_out(programs: Sequence[Program]) -> Layout:
    """`programs` differ only in model and objective, and are in order of falling `depth`."""
    stages = [program.model.stages() for program in programs]
    if any(len(one) < len(other) for one, other in itertools.pairwise(stages)):
        raise ValueError(f"programs must fall in depth, got {list(map(len, stages))}")
    levels = [
        _sections(each[level] for each in stages if level < len(each) - 1)
        for level in range(len(stages[0]) - 1)
    ]
    last = _sections(each[-1] for each in stages)
    return Layout(tuple(programs), (*levels, last), _sections(each.objective for each in programs))


def take(tree: Any, section: Section) -> Any:
    """A section's lanes of arrays that need no gradient."""
    first, count = section.lanes[0], len(section.lanes)
    in_a_row = section.lanes[-1] == first + count - 1
    index = slice(first, first + count) if in_a_row else np.array(section.lanes)
    return jax.tree.map(lambda leaf: leaf[index], tree)


def divide(tree: Any, sections: Sequence[Section]) -> list[Any]:
    """Each section's lanes of every array. The sections must hold each lane once."""
    sizes = [len(each.lanes) for each in sections]
    leaves, structure = jax.tree.flatten(tree)
    pieces = [jax.lax.split(_reorder(leaf, _order(sections)), sizes) for leaf in leaves]
    return [jax.tree.unflatten(structure, own) for own in zip(*pieces, strict=True)]


def merge(trees: Sequence[Any], sections: Sequence[Section]) -> Any:
    """From each section's arrays to arrays in the order of the lanes."""
    order = _inverse(_order(sections))
    return jax.tree.map(lambda *pieces: _reorder(jnp.concatenate(pieces), order), *trees)


def _sections(parts: Iterable[Hashable]) -> tuple[Section, ...]:
    lanes = defaultdict(list)
    for lane, part in enumerate(parts):
        lanes[part].append(lane)
    return tuple(Section(part, tuple(own)) for part, own in lanes.items())


def _order(sections: Sequence[Section]) -> tuple[int, ...]:
    return tuple(lane for each in sections for lane in each.lanes)


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.argsort(order).tolist())


def _reorder(values: jax.Array, order: tuple[int, ...]) -> jax.Array:
    return values if order == tuple(range(len(order))) else _permute(values, order)


def _gather(values: jax.Array, order: tuple[int, ...]) -> jax.Array:
    return values.at[np.array(order)].get(mode="promise_in_bounds", wrap_negative_indices=False)


# JAX's own derivative would be a scatter, which XLA cannot fuse with what follows it.
@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _permute(values: jax.Array, order: tuple[int, ...]) -> jax.Array:
    return _gather(values, order)


def _permute_backward(order: tuple[int, ...], _: None, cotangent: jax.Array) -> tuple:
    is_float = jnp.issubdtype(cotangent.dtype, jnp.floating)
    return (_gather(cotangent, _inverse(order)) if is_float else None,)


_permute.defvjp(lambda values, order: (_gather(values, order), None), _permute_backward)
