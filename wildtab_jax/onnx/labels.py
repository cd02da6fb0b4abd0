"""Finds each row's label among the levels, in whichever spelling it comes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import spox.opset.ai.onnx.ml.v3 as ml
import spox.opset.ai.onnx.v20 as op

from wildtab_jax.data.encoding.labels import Spelling
from wildtab_jax.onnx.spellings import MARGIN, exact_pattern, merged_pattern, usual_forms
from wildtab_jax.onnx.tensor import Tensor, lookup

MOST_MATCHED = 1000  # levels. More would make patterns that are slow to load.
_PATTERN_CHARACTERS = 8000  # on a much longer one, RE2 runs out of memory for its fast matcher


def level_numbers(
    cells: Tensor, spelling: Spelling, numbers: Mapping[str, int], by_value: bool = False
) -> Any:
    """`[row]`: the number of each cell's key, or 0 if `numbers` lacks it.

    Args:
        by_value: Whether a level such as 4 also takes the cell 4WD.
    """
    keys = [key for key in numbers if key and key not in spelling.missing]
    # Patterns are best spent on the keys that a table serves worst.
    beyond_ascii = [key for key in keys if not key.isascii()]
    matched = next(each for each in (keys, beyond_ascii, []) if len(each) <= MOST_MATCHED)
    listed = {key: numbers[key] for key in sorted({*keys} - {*matched})}
    spell: Callable[[str], str] = merged_pattern if spelling.merge else exact_pattern
    patterns = {
        spell(key) + (r"(?:\s*\pL+)?" if by_value and key[-1].isdigit() else ""): numbers[key]
        for key in matched
    }
    if "" in numbers:
        blanks = [*map(merged_pattern, spelling.missing), r"\.?" if spelling.merge else ""]
        patterns[f"(?i:{'|'.join(blanks)})"] = numbers[""]
    found = lookup([0, *patterns.values()])[_match(cells, list(patterns), spelling.merge)]
    if listed:
        found = np.where(found > 0, found, _look_up(cells, listed, spelling.merge))
    return found


def _match(cells: Tensor, patterns: Sequence[str], any_case: bool) -> Any:
    """`[row]`: which pattern each cell has, counted from 1, or 0.

    Each bit of that number is one expression, so that a thousand levels take only ten.
    """
    if not patterns:
        return cells.graph.for_each_row([0])
    matches, weights = [], []
    for bit in (2**power for power in range(len(patterns).bit_length())):
        for group in _groups([each for number, each in enumerate(patterns, 1) if number & bit]):
            pattern = f"{'(?i)' * any_case}{MARGIN}(?:{'|'.join(group)}){MARGIN}"
            matches.append(cells.graph.apply(op.regex_full_match, cells[:, None], pattern=pattern))
            weights.append(bit)
    numbers = (np.concatenate(matches, axis=1) * np.array(weights, np.float32)).sum(axis=1)
    # Should two patterns ever match one cell, their bits must not point beyond the last.
    return np.minimum(numbers, len(patterns)).astype(np.int64)


def _groups(patterns: Sequence[str]) -> list[list[str]]:
    groups: dict[int, list[str]] = {}
    for pattern, end in zip(patterns, np.cumsum(list(map(len, patterns))), strict=True):
        groups.setdefault(end // _PATTERN_CHARACTERS, []).append(pattern)
    return list(groups.values())


def _look_up(cells: Tensor, numbers: Mapping[str, int], merge: bool) -> Tensor:
    """In a hash table, which knows only the commonest other spellings."""
    graph, table = cells.graph, numbers
    # Splitting at no space at all trims a cell. Only a mark keeps an empty one from vanishing.
    is_blank = graph.apply(op.regex_full_match, cells, pattern=r"\s*")
    filled = graph.apply(op.where, is_blank, "\x7f", cells)
    cells = Tensor(graph, op.string_split(filled.var, maxsplit=0)[0])
    cells = graph.apply(op.reshape, cells, [-1])
    if merge:
        is_whole = graph.apply(op.regex_full_match, cells, pattern=r"\d{1,18}(?:\.00?)?")
        whole = graph.apply(op.where, is_whole, cells, "0").astype(np.int64).astype(str)
        cells = graph.apply(op.where, is_whole, whole, cells)
        # The default locale is one that slim containers lack, and every system has this one.
        lower = graph.apply(op.string_normalizer, cells, case_change_action="LOWER", locale="C")
        cells = graph.apply(op.reshape, lower, graph.apply(op.shape, cells))
        table = {form: numbers[key] for key in numbers for form in usual_forms(key)} | {**numbers}
    keys, values = list(table), list(table.values())
    found = ml.label_encoder(cells.var, keys_strings=keys, values_int64s=values, default_int64=0)
    return Tensor(graph, found)
