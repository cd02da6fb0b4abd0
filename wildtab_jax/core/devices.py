"""The hardware in use, and how arrays are laid out on it."""

import contextlib
import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib
import psutil
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from wildtab_jax.core.errors import UserError
from wildtab_jax.core.files import cache_folder

JAX_MEMORY_SHARE = 0.75  # of a GPU, which a process takes by default
TPU_PRECISIONS = "float32", "bfloat16"
_CACHE_BYTES = 2**30
_GPU_FILES = ("nvidia[0-9]*", "kfd")  # NVIDIA's and AMD's drivers make these in /dev
_LANE = "lane"


class Machine(NamedTuple):
    """The devices that a program is compiled for. They need not be present.

    Attributes:
        memory: The bytes that JAX may use on each.
    """

    mesh: Mesh
    memory: int

    @classmethod
    def of(cls, devices: Sequence[Any], memory: int) -> "Machine":
        return cls(Mesh(devices, (_LANE,), axis_types=(AxisType.Auto,)), memory)

    @property
    def size(self) -> int:
        return self.mesh.size

    @property
    def device(self) -> Any:
        """One of them, which the others are taken to be like."""
        return self.mesh.devices.flat[0]

    @property
    def by_lane(self) -> NamedSharding:
        """Divides an array's leading axis among the devices."""
        return NamedSharding(self.mesh, PartitionSpec(_LANE))

    @property
    def on_each(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())


@functools.cache
def local() -> Machine:
    stats = jax.local_devices()[0].memory_stats()
    memory = stats["bytes_limit"] if stats else psutil.virtual_memory().total // (2 * count())
    return Machine.of(jax.local_devices(), memory)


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


def precisions(device: Any) -> tuple[str, ...]:
    """The values of `model.precision` that a device has. A CPU may compute them all in float32."""
    if device.platform == "tpu":
        return TPU_PRECISIONS
    capability = str(getattr(device, "compute_capability", ""))  # AMD's are names, as in gfx90a
    before_ampere = capability[:1].isdigit() and float(capability) < 8
    return ("float32",) if before_ampere else ("float32", "tf32", "bfloat16")


def check_precision(precision: str, device: Any) -> None:
    if precision not in (available := precisions(device)):
        raise UserError(
            f"model.precision is {precision}, which a {device.device_kind} does not have. "
            f"Use {' or '.join(available)}."
        )


def on_host() -> contextlib.AbstractContextManager:
    """Within it, this thread's small computations keep off the accelerator."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return contextlib.nullcontext()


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
            with contextlib.suppress(FileNotFoundError):  # another process is pruning it
                _prune(folder)
        except OSError:
            return  # only start-up time is lost
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX compiles as if an entry that it cannot read were absent.
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache")


def _prune(folder: Path) -> None:
    """Keeps the programs that were used last, and none that a kill or a full disk left empty.

    JAX's own limit would read the whole folder again for every program that it saves.
    """
    entries, total = [(path.stat(), path) for path in folder.iterdir()], 0
    for about, path in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
        total += about.st_size
        if total > _CACHE_BYTES or not about.st_size:
            path.unlink()


def put_by_lane(tree: Any) -> Any:
    return jax.device_put(tree, local().by_lane)


def put_on_each(tree: Any) -> Any:
    return jax.device_put(tree, local().on_each)
