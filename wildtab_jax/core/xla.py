"""All that hangs on the version of JAX and XLA. None of it changes what is computed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

FAST_PROGRAM: dict[str, Any] = {
    # XLA otherwise stops at 256 bits, even on processors with AVX-512.
    "xla_cpu_prefer_vector_width": 512,
    # Lets it see that the weights can be updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    # The kernel library is the quicker at products, but far slower than XLA at fused reductions.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
# Where every core has runs of its own, sharing out a small loop only slows it and its compiling.
ONE_CORE: dict[str, Any] = {**FAST_PROGRAM, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
FAST_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 0}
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
        call: Any = functools.wraps(function)(lambda *given: jitted()(*given))
        call.eval_shape = lambda *given: jitted().eval_shape(*given)
        return call

    return decorate


def compile_ahead(function: Callable, shapes: tuple, one_core: bool = False) -> Any:
    options = known(ONE_CORE if one_core else FAST_PROGRAM)
    lowered = jax.jit(function, compiler_options=options).lower(*shapes)
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "INTERNAL" not in str(error):
            raise
    # XLA's own GPU kernels cannot tile some of the transformer's products, which cuBLAS can do.
    return lowered.compile(known(_WITHOUT_TRITON))


def matmul(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """`rows @ kernel`. Where XLA is slow on a transposed left operand, its gradient avoids one."""
    on_one_cpu = jax.default_backend() == "cpu" and jax.sharding.get_abstract_mesh().empty
    fits_in_cache = rows.size <= 2**14
    if jax.__version_info__ < (0, 11) and on_one_cpu and fits_in_cache:
        return _product(jax.default_matmul_precision.value, rows, kernel)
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
    # The barrier makes XLA transpose the narrower side in memory, and so keep to those kernels.
    x, kernel = saved
    with jax.default_matmul_precision(precision):
        if cotangent.shape[1] < x.shape[1]:
            return cotangent @ kernel.T, (jax.lax.optimization_barrier(cotangent.T) @ x).T
        return cotangent @ kernel.T, jax.lax.optimization_barrier(x.T) @ cotangent


_product.defvjp(lambda precision, *both: (_product(precision, *both), both), _product_backward)
