"""The four models, with the search spaces of the paper's Appendix B.2."""

from collections.abc import Mapping

from wildtab_jax import config
from wildtab_jax.errors import UserError
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.embeddings import Periodic, PiecewiseLinear, bin_constants
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.models.interface import Model
from wildtab_jax.models.mlp import MLP
from wildtab_jax.models.transformer import FTTransformer
from wildtab_jax.records import Arrays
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
    settings: config.Model,
    outputs: int,
    hparams: Mapping[str, float],
    extractor: Extractor | None = None,
) -> Model:
    """A run's model at its own shape. T-LR has room for as many bins as its trees may make."""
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


def fit_model(model: Model, hparams: Mapping[str, float], bins: BinFitter) -> tuple[Model, Arrays]:
    """The model at its true shape, and the constants that it takes from the training rows."""
    if not (isinstance(model, MLP) and isinstance(model.embedding, PiecewiseLinear)):
        return model, {}
    edges = bins.edges(int(hparams["max_leaves"]), int(hparams["min_leaf"]), hparams["min_gain"])
    constants = bin_constants(edges)
    fitted = PiecewiseLinear(constants["start"].shape[1], model.embedding.size)
    named = {
        f"constants/embedding/{name}": array.astype("float32") for name, array in constants.items()
    }
    return model.clone(embedding=fitted), named
