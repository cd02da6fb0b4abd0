"""The Wild-Tab benchmark in JAX: ten out-of-distribution objectives on tabular data."""

__version__ = "0.2.0"
