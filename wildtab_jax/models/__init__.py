"""The four models, with the search spaces of the paper's Appendix B.2."""

from collections.abc import Callable, Mapping

from wildtab_jax import config
from wildtab_jax.errors import UserError
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.embeddings import Periodic, PiecewiseLinear, bin_constants
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.models.interface import Model
from wildtab_jax.models.mlp import MLP
from wildtab_jax.models.residual import Residual
from wildtab_jax.models.transformer import FTTransformer
from wildtab_jax.records import RESIDUAL, Arrays, Run
from wildtab_jax.spaces import Hyperparameter, Space, log_uniform, whole

_MLP_WIDTH = 64
_TOKEN_WIDTHS = (96, 128, 192, 256, 320, 384)  # for 1 to 6 blocks


def _rate(default: float) -> Hyperparameter:
    return Hyperparameter(default, (0, 0.5), limits=(0, 0.99))


def _optimizer(weight_decay: float) -> Space:
    return {
        "lr": log_uniform(1e-4, 5e-5, 5e-3),
        "weight_decay": log_uniform(weight_decay, 1e-6, 1e-3),
    }


_MLP = {"layers": whole(4, 1, 8, limit=32), "dropout": _rate(0), **_optimizer(0)}
_EMBEDDED = {**_MLP, "embedding": whole(24, 1, 128, limit=512)}
_SPACES = {
    "mlp": _MLP,
    "mlp_plr": _EMBEDDED
    | {"frequencies": whole(48, 1, 128, limit=512), "sigma": log_uniform(0.01, 0.01, 100)},
    "mlp_t_lr": _EMBEDDED
    | {
        "max_leaves": whole(48, 2, 256, limit=1024),
        "min_leaf": whole(64, 1, 128, limit=10**6),
        "min_gain": log_uniform(1e-4, 1e-9, 0.01),
    },
}


def model_space(settings: config.Model, extractor: Extractor | None = None) -> Space:
    if extractor:
        return {**_optimizer(0), **extractor.space}
    if settings.name in _SPACES:
        return _SPACES[settings.name]
    blocks = settings.blocks
    rates = {"attention_dropout": _rate((blocks + 1) / 20), "dropout": _rate((blocks - 1) / 20)}
    return {**rates, **_optimizer(1e-5)}


def model_width(settings: config.Model) -> int:
    if settings.name != "ft_transformer":
        return settings.width or _MLP_WIDTH
    width = settings.width or _TOKEN_WIDTHS[settings.blocks - 1]
    if width % settings.heads:
        raise UserError(f"model.width {width} must be a multiple of model.heads {settings.heads}.")
    return width


def build_model(
    settings: config.Model, outputs: int, run: Run, extractor: Extractor | None = None
) -> Model:
    """A run's model at its own shape. T-LR has room for as many bins as its trees may make."""
    network = _network(settings, outputs, run.hparams, extractor)
    return Residual(network.width, outputs, network) if run.id.model == RESIDUAL else network


def _network(
    settings: config.Model, outputs: int, hparams: Mapping[str, float], extractor: Extractor | None
) -> Model:
    width = model_width(settings)
    if extractor:
        return extractor.build(width, outputs, hparams)
    if settings.name == "ft_transformer":
        return FTTransformer(width, outputs, settings.blocks, settings.heads)
    embedding: Periodic | PiecewiseLinear | None = None
    if settings.name == "mlp_plr":
        embedding = Periodic(int(hparams["frequencies"]), int(hparams["embedding"]))
    elif settings.name == "mlp_t_lr":
        embedding = PiecewiseLinear(int(hparams["max_leaves"]), int(hparams["embedding"]))
    return MLP(width, outputs, int(hparams["layers"]), embedding)


def fit_constants(
    model: Model, hparams: Mapping[str, float], bins: BinFitter, linear: Callable[[], Arrays]
) -> Arrays:
    """What the model takes from the training rows, and does not train."""
    if isinstance(model, Residual):
        inner = fit_constants(model.network, hparams, bins, linear)
        named = {name.replace("/", "/network/", 1): array for name, array in inner.items()}
        return named | {f"constants/{name}": array for name, array in linear().items()}
    if not _has_bins(model):
        return {}
    edges = bins.edges(int(hparams["max_leaves"]), int(hparams["min_leaf"]), hparams["min_gain"])
    return {
        f"constants/embedding/{name}": array.astype("float32")
        for name, array in bin_constants(edges).items()
    }


def at_true_shape(model: Model, arrays: Arrays) -> Model:
    """The model with just the bins that its constants, among `arrays`, have."""
    if isinstance(model, Residual):
        return model.clone(network=at_true_shape(model.network, arrays))
    if not _has_bins(model):
        return model
    (start,) = (array for name, array in arrays.items() if name.endswith("embedding/start"))
    return model.clone(embedding=PiecewiseLinear(start.shape[1], model.embedding.size))


def _has_bins(model: Model) -> bool:
    return isinstance(model, MLP) and isinstance(model.embedding, PiecewiseLinear)
