"""GPUs that are not there, but can be compiled for."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from jax.experimental import topologies

from wildtab_jax.core.devices import JAX_MEMORY_SHARE, Machine


class Card(NamedTuple):
    """The figures that XLA asks of a card. Sizes are in bytes."""

    name: str
    capability: int
    cores: int
    fpus_per_core: int
    shared_memory: int
    optional_shared_memory: int
    l2_cache: int
    memory: int
    bandwidth: int
    gigahertz: float


CARDS = {
    "h100": Card("H100", 9, 132, 128, 233472, 232448, 50 << 20, 85049802752, 3352 * 10**9, 1.98),
    "a100": Card("A100", 8, 108, 64, 167936, 166912, 40 << 20, 40 << 30, 1555 * 10**9, 1.41),
    "v100": Card("V100", 7, 80, 64, 98304, 98304, 6 << 20, 16 << 30, 900 * 10**9, 1.53),
}


def find_compiler() -> None:
    """Shows XLA where pip has put NVIDIA's compiler. Call it before JAX computes anything."""
    found = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvcc")
    if found and found.submodule_search_locations:
        folder = Path(found.submodule_search_locations[0]).resolve()
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={folder} {flags}"


def machine(card: Card, count: int) -> Machine:
    """One with `count` such cards."""
    description = f"""
        gpu_device_info {{
            cuda_compute_capability {{ major: {card.capability} minor: 0 }}
            core_count: {card.cores} fpus_per_core: {card.fpus_per_core}
            clock_rate_ghz: {card.gigahertz} l2_cache_size: {card.l2_cache}
            device_memory_size: {card.memory} memory_bandwidth: {card.bandwidth}
            shared_memory_per_block: 49152 shared_memory_per_core: {card.shared_memory}
            shared_memory_per_block_optin: {card.optional_shared_memory}
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
            registers_per_block_limit: 65536 registers_per_core_limit: 65536
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        }}
        platform_name: "CUDA" device_description_str: "{card.name}"
        dnn_version_info {{ major: 9 minor: 10 }} runtime_version {{ major: 12 minor: 9 }}
    """
    topology = topologies.get_topology_desc(
        card.name, "cuda", target_config=description, topology=f"1x1x{count}"
    )
    return Machine.of(topology.devices, int(JAX_MEMORY_SHARE * card.memory))
