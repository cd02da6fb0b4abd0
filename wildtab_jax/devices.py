"""The hardware in use, and how arrays are laid out on it."""

import functools
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import joblib
import psutil
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from wildtab_jax.files import cache_folder

_CACHE_BYTES = 2**30
_GPU_FILES = ("nvidia[0-9]*", "kfd")  # NVIDIA's and AMD's drivers make these in /dev


def cores() -> int:
    """Those this process may use, under its affinity mask and its container's quota."""
    return joblib.cpu_count()


def count() -> int:
    return jax.local_device_count()


def is_wide() -> bool:
    """Whether runs are best trained in one wide batch, and not in a small one for each core."""
    return jax.default_backend() != "cpu" or count() > 1


def describe() -> str:
    if is_wide():
        return f"{count()} x {jax.local_devices()[0].device_kind}"
    return f"{cores()} CPU core{'s' if cores() > 1 else ''}"


def memory() -> int:
    """The bytes that JAX may use on each device."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else psutil.virtual_memory().total // (2 * count())


def idle_gpu_note(device_files: Path = Path("/dev")) -> str | None:
    has_gpu = any(any(device_files.glob(pattern)) for pattern in _GPU_FILES)
    if not has_gpu or jax.default_backend() != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    return (
        "This machine has a GPU, but JAX cannot use it. Check that CUDA_VISIBLE_DEVICES does not "
        'hide it, and that JAX has its plugin: pip install ".[cuda]"'
    )


def cache_compilations() -> None:
    """Keeps compiled programs in a private folder, unless the user has given JAX one.

    This changes JAX's global settings, so only a command's own process calls it.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            folder = cache_folder("compiled")
        except OSError:
            return  # only start-up time is lost
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A kill can truncate an entry. JAX then compiles as if it were absent.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def by_lane() -> NamedSharding:
    """Divides an array's leading axis among the devices."""
    return NamedSharding(_mesh(), PartitionSpec("lane"))


def put_by_lane(tree: Any) -> Any:
    return jax.device_put(tree, by_lane())


def put_on_each(tree: Any) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


@functools.cache
def _mesh() -> Mesh:
    return Mesh(jax.local_devices(), ("lane",), axis_types=(AxisType.Auto,))
