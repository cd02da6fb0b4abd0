import functools
import gc
import os

import hypothesis
import jax
import pytest
import submitit  # noqa: F401  Its import closes log streams, so it must precede pytest's own.

from tests.helpers import Project, assert_matches
from wildtab_jax.core import devices, xla
from wildtab_jax.trainer import programs

# Many tests are of what holds on a CPU alone, so they use an accelerator only if asked to.
jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))
# Compiling is most of the suite's time. Training, scoring and predicting set their own level.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
gc.set_threshold(50_000)  # as the command does

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WILDTAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COLUMNS", "100")
        # Many tests compile the same few programs, so all the workers share them.
        base = tmp_path_factory.getbasetemp()
        compiled = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        jax.config.update("jax_compilation_cache_dir", compiled)
        devices.cache_compilations()
        yield


@pytest.fixture(scope="module")
def unoptimised():
    """Compiles training steps quickly, for a file that tests nothing about a CPU's rounding."""
    with pytest.MonkeyPatch.context() as patch:
        compile_plainly = functools.partial(jax.jit, compiler_options=xla.known(xla.FAST_COMPILE))
        patch.setattr(
            xla, "compile_ahead", lambda f, shapes, _: compile_plainly(f).lower(*shapes).compile()
        )
        yield
    programs._compile.cache_clear()


@pytest.fixture
def project(request, tmp_path, capsys, monkeypatch):
    if not request.node.get_closest_marker("page"):
        monkeypatch.setattr("wildtab_jax.commands.report.write_page", lambda *_: None)
        monkeypatch.setattr("wildtab_jax.commands.search.ensure_diagnosis", lambda *_: None)
    return Project(tmp_path, capsys)


@pytest.fixture
def wide(monkeypatch):
    """Trains as an accelerator does, on whatever device there is."""
    monkeypatch.setattr(devices, "is_wide", lambda: True)


@pytest.fixture(params=["float32", "float64"])
def check(request):
    """Compares with a reference, at each precision's own tolerance."""
    double = request.param == "float64"
    with jax.enable_x64(double):
        yield functools.partial(assert_matches, tolerance=1e-7 if double else 1e-4)
