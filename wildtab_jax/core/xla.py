"""All that hangs on the version of JAX and XLA. It changes only speed and rounding."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

from wildtab_jax.core.forks import check_jax_survives

FAST_PROGRAM: dict[str, Any] = {
    # The default, kept even where XLA_FLAGS lowers it for programs that run only once.
    "xla_backend_optimization_level": 3,
    # XLA otherwise stops at 256 bits, even on processors with AVX-512.
    "xla_cpu_prefer_vector_width": 512,
    # Lets it see that the weights can be updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # The kernel library is the quicker at products, but far slower than XLA at fused reductions.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# For small programs, of which every core runs its own.
ONE_CORE: dict[str, Any] = {
    **FAST_PROGRAM,
    # Sharing out a small loop among threads only slows it, and its compiling.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # Uses each result while it is still in the cache, where the default would overlap more work.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
FAST_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 0}
BFLOAT16 = "BF16_BF16_F32"  # products of bfloat16 operands, summed in float32
_LEAST_BFLOAT16_WIDTH = 16  # a narrower product gains nothing, and stays in float32
_WITHOUT_TRITON: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}


def known(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that this XLA has. It drops and renames them without notice."""
    return dict(_known(tuple(options.items())))


def jit(options: Mapping[str, Any] = FAST_PROGRAM, **arguments: Any) -> Callable[[Callable], Any]:
    """A decorator like `jax.jit`, whose options are tried at its first call and not on import."""

    def decorate(function: Callable) -> Callable:
        jitted = functools.cache(
            lambda: jax.jit(function, compiler_options=known(options), **arguments)
        )

        def checked(*given: Any) -> Any:
            check_jax_survives()
            return jitted()(*given)

        call: Any = functools.wraps(function)(checked)
        call.eval_shape = lambda *given: jitted().eval_shape(*given)
        return call

    return decorate


def compile_ahead(function: Callable, shapes: tuple, one_core: bool = False) -> Any:
    check_jax_survives()
    options = known(ONE_CORE if one_core else FAST_PROGRAM)
    lowered = jax.jit(function, compiler_options=options).lower(*shapes)
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "INTERNAL" not in str(error):
            raise
    # XLA's own GPU kernels cannot tile some of the transformer's products, which cuBLAS can do.
    return lowered.compile(known(_WITHOUT_TRITON))


def is_for_cpu() -> bool:
    """Whether what is being traced will run on a CPU's cores, and not in a joint program."""
    return jax.default_backend() == "cpu" and jax.sharding.get_abstract_mesh().empty


def matmul(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """`rows @ kernel`, for matrices or stacks of them, in the forms that XLA's CPU kernels take."""
    precision = jax.default_matmul_precision.value
    if is_for_cpu():
        if precision == BFLOAT16 and kernel.shape[-1] >= _LEAST_BFLOAT16_WIDTH:
            return _rounded_product(rows, kernel)
        fits_in_cache = rows.ndim == 2 and rows.size <= 2**14
        if jax.__version_info__ < (0, 11) and fits_in_cache:
            return _product(precision, rows, kernel)
    return rows @ kernel


@functools.cache
def _known(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return tuple(each for each in options if len(options) > 1 and _known((each,)))
    return options


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(precision: str | None, x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.matmul(x, kernel, precision=precision)


def _product_backward(precision: str | None, saved: tuple, cotangent: jax.Array) -> tuple:
    # The barrier makes XLA transpose the narrower side in memory, and so keep to its fast kernels.
    x, kernel = saved
    with jax.default_matmul_precision(precision):
        if cotangent.shape[1] < x.shape[1]:
            return cotangent @ kernel.T, (jax.lax.optimization_barrier(cotangent.T) @ x).T
        return cotangent @ kernel.T, jax.lax.optimization_barrier(x.T) @ cotangent


_product.defvjp(lambda precision, *both: (_product(precision, *both), both), _product_backward)


def _rounded(x: jax.Array) -> jax.Array:
    """`x.astype(bfloat16)`, in a third of the time that XLA takes."""
    bits = x.astype(jnp.float32).view(jnp.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(jnp.uint16).view(jnp.bfloat16)


def _transposed(x: jax.Array) -> jax.Array:
    """`x.mT` as a copy. XLA widens a left operand to float32 if it sees that it was transposed."""
    # A change of layout goes through a routine that moves whole tiles, unlike a fused loop.
    *stack, rows, columns = range(x.ndim)
    x = with_layout_constraint(x, Layout((*stack, rows, columns)))
    x = with_layout_constraint(x, Layout((*stack, columns, rows)))
    return jax.lax.optimization_barrier(x.mT.ravel()).reshape(x.mT.shape)


def _dot(a: jax.Array, b: jax.Array, b_axis: int = -2) -> jax.Array:
    """Sums over the last axis of `a` and `b_axis` of `b`, in float32."""
    stack = tuple(range(a.ndim - 2))
    axes = ((a.ndim - 1,), (b.ndim + b_axis,)), (stack, stack)
    return jax.lax.dot_general(a, b, axes, "default", preferred_element_type=jnp.float32)


@jax.custom_vjp
def _rounded_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _dot(_rounded(x), _rounded(kernel))


def _rounded_backward(saved: tuple, cotangent: jax.Array) -> tuple:
    x, kernel = saved
    change = _rounded(cotangent)
    return _dot(change, _rounded(kernel), b_axis=-1), _dot(_transposed(_rounded(x)), change)


_rounded_product.defvjp(lambda *both: (_rounded_product(*both), both), _rounded_backward)
