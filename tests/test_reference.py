"""Against other implementations' numbers. Every case comes from the files in tests/reference."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import as_params, assert_matches, reference
from wildtab_jax import penalties
from wildtab_jax.analysis.selection import best_per_seed, mean_and_stderr
from wildtab_jax.core import rng
from wildtab_jax.core.records import Record, Run, RunId
from wildtab_jax.models.mlp import MLP
from wildtab_jax.objectives import OBJECTIVES, Batch
from wildtab_jax.objectives.adversarial import discriminate
from wildtab_jax.trainer.optimizer import new_player
from wildtab_jax.trainer.step import Program, RunState, train_step

pytestmark = pytest.mark.reference

PENALTIES, TRAJECTORIES = reference("penalties"), reference("trajectories")
SELECTION = reference("selection")


def cases(name):
    return [case for case in PENALTIES[name] if case.get("equal_sizes", True)]


def check_penalty(check, penalty, case, argument):
    value, gradient = jax.jit(jax.value_and_grad(penalty))(jnp.array(case[argument], float))
    check(value, case["expected"]["value"])
    check(gradient, case["expected"][f"grad_{argument}"])


@pytest.mark.parametrize(
    ("penalty", "case"),
    [
        (penalty, case)
        for name, penalty in [
            ("coral", penalties.coral),
            ("mmd", penalties.mmd),
            ("ib", penalties.bottleneck),
        ]
        for case in cases(name)
    ],
)
def test_feature_penalties(check, penalty, case):
    check_penalty(check, penalty, case, "z")


@pytest.mark.parametrize("case", cases("irm"))
def test_irm(check, case):
    targets = jnp.array(case["y"])
    check_penalty(check, lambda f: penalties.irm(f, targets, loss=case["loss"]), case, "f")


@pytest.mark.parametrize("case", cases("vrex"))
def test_vrex(check, case):
    check_penalty(check, penalties.vrex, case, "risks")


@pytest.mark.parametrize("case", cases("eqrm"))
def test_eqrm(check, case):
    check_penalty(check, lambda risks: penalties.eqrm(risks, case["quantile"]), case, "risks")


@pytest.mark.parametrize("case", cases("groupdro"))
def test_group_dro(check, case):
    def step(risks):
        return penalties.group_dro(risks, jnp.log(jnp.array(case["q_before"])), case["eta"])

    check_penalty(check, lambda risks: step(risks)[0], case, "risks")
    check(jnp.exp(step(jnp.array(case["risks"]))[1]), case["expected"]["q_after"])


@pytest.mark.parametrize("case", cases("dann"))
def test_dann(check, case):
    def loss(z, params):
        discriminator = functools.partial(discriminate, params)
        return penalties.dann(z, discriminator, jnp.arange(len(z)), case["grad_penalty"])

    params = as_params(case["discriminator"])
    check_penalty(check, lambda z: loss(z, params), case, "z")
    gradients = jax.jit(jax.grad(loss, argnums=1))(jnp.array(case["z"]), params)
    jax.tree.map(check, gradients, as_params(case["expected"]["grad_discriminator"]))


@pytest.mark.parametrize(
    ("name", "case"),
    [(name, case) for name in ("coral", "mmd", "ib", "irm", "dann") for case in PENALTIES[name]],
)
def test_flat_batches_of_any_sizes_with_interleaved_rows_and_an_absent_domain(check, name, case):
    argument = "f" if name == "irm" else "z"
    sizes = [len(rows) for rows in case[argument]]
    # Dealt out in turn, which keeps the order within each domain.
    order = np.argsort(np.concatenate([np.arange(size) for size in sizes]), kind="stable")
    ids, count = np.repeat(np.arange(len(sizes)), sizes)[order], len(sizes) + 1

    def flat(by_domain):
        return jnp.array(np.concatenate(by_domain)[order])

    def discriminator(x):
        for index, layer in enumerate(case["discriminator"]):
            x = (jax.nn.relu(x) if index else x) @ jnp.array(layer["W"]) + jnp.array(layer["b"])
        return x

    def penalty(rows):
        if name == "irm":
            return penalties.irm(rows, flat(case["y"]), ids, count, loss=case["loss"])
        if name == "dann":
            return penalties.dann(rows, discriminator, ids, case["grad_penalty"])
        return getattr(penalties, {"ib": "bottleneck"}.get(name, name))(rows, ids + 1, count)

    value, gradient = jax.jit(jax.value_and_grad(penalty))(flat(case[argument]))
    check(value, case["expected"]["value"])
    check(gradient, flat(case["expected"][f"grad_{argument}"]))


def trajectory_groups():
    """The cases that share a program, and so go through it together."""
    names = {name.replace("_", ""): name for name in OBJECTIVES}
    groups = {}
    for case in TRAJECTORIES["cases"]:
        if case["hparams"].get("burnin", 0) % 1 == 0:  # ours are always whole
            objective = names[case["objective"].lower().replace("_", "")]
            groups.setdefault((objective, case["loss"]), []).append(case)
    return groups


def observed(objective, outputs):
    """What the reference logs beside the loss."""
    logged = {"mean_risk": outputs.risks.mean()}
    if "irm" in objective:
        logged["irm_penalty"] = penalties.irm(
            outputs.predictions, outputs.targets, loss=outputs.loss
        )
    if objective.startswith("ib_"):
        logged["ib_penalty"] = penalties.bottleneck(outputs.features)
    if objective in ("coral", "mmd"):
        logged["penalty"] = getattr(penalties, objective)(outputs.features)
    if objective == "vrex":
        logged["penalty"] = penalties.vrex(outputs.risks)
    return logged


@pytest.mark.parametrize(("objective", "loss"), trajectory_groups())
def test_trajectories_through_the_vmapped_production_step(check, objective, loss):
    data, init = TRAJECTORIES["data"], TRAJECTORIES["init"]
    classifying = loss == "cross_entropy"
    inputs, targets = jnp.array(data["x"]), jnp.array(data["y_class" if classifying else "y"])
    steps, domains, rows = targets.shape
    head = init["head_classification" if classifying else "head_regression"]
    params = as_params([*init["hidden"], head])
    width, outputs = params["head"]["kernel"].shape
    model = MLP(width, outputs, len(init["hidden"]))
    program = Program(model, OBJECTIVES[objective], loss, domains * rows)

    discriminator = new_player(as_params(init["discriminator"]))

    def run(hparams):
        built = program.objective.bind(hparams)
        adversary = discriminator if built.adversary else None

        def body(state, step):
            batch = Batch(inputs[step], targets[step], jnp.arange(domains))
            state, (value, forward) = train_step(program, hparams, state, batch, step, rng.key(0))
            return state, {"loss": value, **observed(objective, forward)}

        state = RunState(new_player(params), {}, adversary, built.init(domains))
        return jax.lax.scan(body, state, jnp.arange(steps))

    group = trajectory_groups()[objective, loss]
    # The first lane is a neighbour with other settings, which must leave no trace in the rest.
    lanes = [
        {
            name: value + 1 if isinstance(value, int) else value / 2
            for name, value in group[0]["hparams"].items()
        }
    ]
    lanes += [case["hparams"] for case in group]
    hparams = {name: jnp.array([lane[name] for lane in lanes]) for name in lanes[0]}
    results = jax.jit(jax.vmap(run))({"dropout": jnp.zeros(len(lanes)), **hparams})

    for lane, case in enumerate(group, start=1):
        state, logs = jax.tree.map(lambda leaf, lane=lane: leaf[lane], results)
        expected = case["expected"]
        for name, values in logs.items():
            check(values, expected[name])
        jax.tree.map(check, state.model.params, as_params(expected["final_layers"]))
        if "final_discriminator" in expected:
            jax.tree.map(check, state.adversary.params, as_params(expected["final_discriminator"]))
        else:
            assert state.model.updates == steps - max(expected["reset_steps"], default=0)
        if "final_q" in expected:
            check(jnp.exp(state.objective), expected["final_q"])


@pytest.mark.parametrize("rule", SELECTION["expected"])
def test_selection(rule):
    histories = {}
    for row in sorted(SELECTION["records"], key=lambda row: row["step"]):
        histories.setdefault(RunId("mlp", "erm", row["config"], row["trial"]), []).append(row)

    def record(run, rows):
        errors = {
            f"valid_{s}": np.array([row[f"val_{s}"] for row in rows], float) for s in ("in", "out")
        }
        return Record(Run(run, {}), rows[-1]["step"], True, errors, {})

    choices = best_per_seed([record(*item) for item in histories.items()], rule)
    chosen = [histories[choice.record.id][choice.evaluation] for choice in choices]
    expected = SELECTION["expected"][rule]
    assert [{key: row[key] for key in ("trial", "config", "step")} for row in chosen] == expected[
        "chosen"
    ]
    for split in ("test_in", "test_out"):
        mean, stderr = mean_and_stderr([row[split] for row in chosen])
        assert_matches(mean, expected[split]["mean"], 1e-7)
        # The reference divides by n, and we by n - 1.
        correction = (len(chosen) / (len(chosen) - 1)) ** 0.5
        assert_matches(stderr, expected[split]["standard_error"] * correction, 1e-7)
