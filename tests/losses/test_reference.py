import jax
import numpy as np

from tests.reference import assert_matches, for_each_case
from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.distributions import Categorical

DISTRIBUTION = Categorical(3)


def inputs_of(case):
    return {name: np.array(value) for name, value in case["inputs"].items()}


def options_of(case, *others):
    return {
        name: value
        for name, value in case["params"].items()
        if name not in ("distribution", "n_categories", *others)
    }


def loss_of(case):
    return getattr(losses, case["params"]["loss"])(**options_of(case, "loss", "entropy_coeff"))


def like_rl_layers(params, inputs):
    """Computes a function of Trax's `rl_layers` with our layers."""
    mask = inputs.get("mask")
    if "values" in inputs:
        values, returns = inputs["values"][..., 0], inputs["returns"][..., 0]
        advantages = returns - values
    if params.get("normalize_advantages"):
        advantages = losses.NormalizeAdvantages(1e-8)((advantages, mask))
    if "actions" in inputs:
        log_probs = DISTRIBUTION.LogProb()((inputs["dist_inputs"], inputs["actions"]))
        old_log_probs = inputs["old_log_probs"]
        ratios = losses.ProbsRatio()((log_probs, old_log_probs))
    return {
        "ValueLoss": lambda: (
            params["value_loss_coeff"] * losses.ValueLoss()((values, returns, mask))
        ),
        "ExplainedVariance": lambda: losses.ExplainedVariance()((values, returns, mask)),
        # Trax's is the bonus, which its callers subtract. Ours is the term to add.
        "EntropyLoss": lambda: (
            -losses.EntropyLoss(DISTRIBUTION, params["coeff"])((inputs["dist_inputs"], mask))
        ),
        "ProbsRatio": lambda: ratios,
        "ApproximateKLDivergence": lambda: losses.ApproximateKL("squared")(
            (log_probs, old_log_probs, mask)
        ),
        "PPOObjective": lambda: mask * losses.PPOObjective(params["epsilon"])((ratios, advantages)),
        "A2CObjective": lambda: losses.A2CLoss()((log_probs, advantages, old_log_probs, mask)),
    }[params["function"]]()


@for_each_case("loss")
def test_losses_and_their_gradients(case):
    loss = loss_of(case)
    compute = jax.jit(jax.value_and_grad(lambda *inputs: loss(inputs)))
    value, gradient = compute(*inputs_of(case).values())
    assert_matches(value, case["expected"])
    assert_matches(gradient, case["expected_grad_wrt_log_probs"])


@for_each_case("loss_with_entropy")
def test_losses_with_an_entropy_term(case):
    total = tl.Serial(
        tl.Select([0, 4, 1, 2, 3, 4]),
        tl.Parallel(
            losses.EntropyLoss(DISTRIBUTION, case["params"]["entropy_coeff"]), loss_of(case)
        ),
        tl.Add(),
    )
    assert_matches(jax.jit(total)(tuple(inputs_of(case).values())), case["expected"])


@for_each_case("rl_layers")
def test_rl_layers(case):
    compute = jax.jit(lambda inputs: like_rl_layers(case["params"], inputs))
    assert_matches(compute(inputs_of(case)), case["expected"])


@for_each_case("joint_loss")
def test_joint_losses(case):
    # Trax's joint AWR never normalises, so its cases do not say so.
    options = {"normalize_advantages": False} | options_of(case, "agent")
    loss = getattr(losses, case["params"]["agent"] + "Loss")(DISTRIBUTION, **options)
    assert_matches(jax.jit(loss)(tuple(inputs_of(case).values())), case["expected"])


@for_each_case("normalize_advantages")
def test_normalized_advantages(case):
    normalize = jax.jit(losses.NormalizeAdvantages(case["params"]["epsilon"]))
    assert_matches(normalize(tuple(inputs_of(case).values())), case["expected"])
