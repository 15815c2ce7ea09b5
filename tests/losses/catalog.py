"""Every loss and metric, with its stack and a slow version that sees only the real steps."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.layers.samples import normal
from trax_rl_ext import layers as tl
from trax_rl_ext import losses, shapes
from trax_rl_ext.distributions import Gaussian

DISTRIBUTION = Gaussian((), learn_std="log")
MASK = (np.arange(6) < np.array([[6], [2], [0], [5]])).astype(np.float32)
THRESHOLDS = [(30, 1.0, None), (50, 2.0, 0.9), (80, 4.0, None)]

_OF_POLICY = ("log_probs", "old_log_probs", "advantages")
_PER_STEP = (*_OF_POLICY, "values", "old_values", "returns", "actions", "rewards")
_OF_CRITIC = ("sampled_log_probs", "sampled_q_values", "greedy_q_values", "log_temperature")
_OF_DUALS = ("mean_kl", "std_kl", "mean_multiplier", "std_multiplier")
_OF_SEVERAL = ("td_errors", "log_variances", "raw_samples", "sample_weights")
BATCH = {
    **dict(zip((*_OF_CRITIC, *_OF_DUALS), normal(8, *MASK.shape, seed=3), strict=True)),
    **dict(zip(_OF_SEVERAL, normal(4, *MASK.shape, 3, seed=4), strict=True)),
    "target_q_values": normal(*MASK.shape, seed=6),
    "target_dist_inputs": 0.5 * normal(*MASK.shape, 2, seed=5),
    **dict(zip(_PER_STEP, normal(len(_PER_STEP), *MASK.shape), strict=True)),
    "dist_inputs": 0.5 * normal(*MASK.shape, 2, seed=1),
    "old_dist_inputs": 0.5 * normal(*MASK.shape, 2, seed=2),
    "dones": (MASK.cumsum(axis=1) == MASK.sum(axis=1, keepdims=True)) * MASK,
    "mask": MASK,
}


class Entry(NamedTuple):
    layer: tl.Layer
    stack: str
    """The names of the inputs. A trailing + stands for a last axis of size 1."""
    slow: Callable

    def inputs(self, batch=BATCH):
        return tuple(
            batch[name[:-1]][..., None] if name.endswith("+") else batch[name]
            for name in self.stack.split()
        )

    def expected(self, batch=BATCH):
        is_real = batch["mask"] != 0
        return self.slow(SimpleNamespace(**{k: v[is_real].astype(float) for k, v in batch.items()}))


def policy(dist_inputs):
    return stats.norm(dist_inputs[:, 0], np.exp(dist_inputs[:, 1]))


def log_probs(s):
    return policy(s.dist_inputs).logpdf(s.actions)


def entropy(s):
    return policy(s.dist_inputs).entropy().mean()


def exact_kl(s):
    old, new = policy(s.old_dist_inputs), policy(s.dist_inputs)
    # Two points, one σ to each side, give the exact mean of a quadratic.
    points = old.mean() + np.array([[-1], [1]]) * old.std()
    return np.mean(old.logpdf(points) - new.logpdf(points))


def ratios(s):
    return np.exp(s.log_probs) / np.exp(s.old_log_probs)


def normalized(advantages, epsilon=1e-5):
    return (advantages - advantages.mean()) / (advantages.std() + epsilon)


def ppo_objectives(ratios, advantages, epsilon):
    return np.array(
        [
            advantage * (min(ratio, 1 + epsilon) if advantage > 0 else max(ratio, 1 - epsilon))
            for ratio, advantage in zip(ratios, advantages, strict=True)
        ]
    )


def surrogate(s):
    return -np.mean(ratios(s) * s.advantages)


def ppo(log_probs, advantages, old_log_probs, epsilon):
    return -ppo_objectives(np.exp(log_probs - old_log_probs), advantages, epsilon).mean()


def weights(advantages, beta=0.5, w_max=3):
    return np.minimum(np.exp(advantages / beta), w_max)


def stepped_weights(advantages, w_max=6):
    low, middle, high = np.percentile(advantages, [30, 50, 80])
    steps = [(a >= low) + 2 * (a >= max(middle, 0.9)) + 4 * (a >= high) for a in advantages]
    return np.minimum(steps, w_max)


def squared_error(s):
    return np.mean((s.values - s.returns) ** 2)


def clipped_error(s, clip=0.4):
    errors = [
        max(abs(value - target), abs(sorted([old - clip, value, old + clip])[1] - target))
        for value, target, old in zip(s.values, s.returns, s.old_values, strict=True)
    ]
    return np.mean(np.square(errors))


def joint_advantages(s, epsilon=1e-5):
    return normalized(s.returns - s.values, epsilon)


def sampling_awr(s, shares):
    return -np.average(weights(s.advantages) * s.log_probs, weights=shares)


def gaussian_nll(s):
    deviations = np.sqrt(np.exp(s.log_variances) + 0.01)
    return -np.mean(stats.norm(0, deviations).logpdf(s.td_errors)) - np.log(2 * np.pi) / 2


def mpo_fit(s):
    new, old = policy(s.dist_inputs), policy(s.target_dist_inputs)
    parts = (stats.norm(new.mean(), old.std()), stats.norm(old.mean(), new.std()))
    densities = sum(part.logpdf(s.raw_samples.T) for part in parts)
    return -np.mean(np.sum(s.sample_weights.T * densities, axis=0))


DRIFT, DRIFT_AT_START = (
    (normal(8, 5, seed=7), normal(5, 1, seed=8)),
    (np.ones((8, 1)), np.zeros((1, 1))),
)


def initialized(layer):
    layer.init(shapes.signature((MASK,) * 4))
    return layer


def drift(s, first, last, epsilon=None):
    costs = []
    for log, advantage in zip(s.log_probs - s.old_log_probs, s.advantages, strict=True):
        ratio = np.exp(log)
        inputs = np.outer([1, advantage], [log, log**2, 1 - ratio, (1 - ratio) ** 2]).ravel()
        excess = ratio - np.clip(ratio, 1 - epsilon, 1 + epsilon) if epsilon else 0
        learned = (np.tanh(inputs @ first) @ last).item()
        costs.append(max(max(excess * advantage, 0) + learned - 1e-4, 0) - ratio * advantage)
    return np.mean(costs)


def dpo(s):
    def drift(ratio, advantage):
        x, c = (
            ((ratio - 1) * advantage, 1.5) if advantage >= 0 else (advantage * np.log(ratio), 0.4)
        )
        return max(x - c * np.tanh(x / c), 0)

    ratios = np.exp(s.log_probs - s.old_log_probs)
    return np.mean([drift(r, a) - r * a for r, a in zip(ratios, s.advantages, strict=True)])


ERRORS = {
    losses.L2Error(): np.square,
    losses.HuberError(0.7): lambda x: special.huber(0.7, x),
    losses.CauchyError(): lambda x: np.log(1 + x * x),
    losses.LogError(): lambda x: np.log(1 + abs(x)),
}
DUALS = "mean_kl std_kl mean_multiplier std_multiplier mask"
ADVANTAGES = "advantages mask"
GIVEN_LOG_PROBS = "log_probs advantages old_log_probs mask"
BOTH_LOG_PROBS = "log_probs old_log_probs mask"
POLICY = "dist_inputs actions advantages old_dist_inputs mask"
JOINT = "dist_inputs values+ returns+ dones+ rewards+ actions old_log_probs mask"
AWR_JOINT = "dist_inputs values+ returns+ actions mask"

CATALOG = {
    "NormalizeAdvantages": Entry(
        losses.NormalizeAdvantages(0.1), ADVANTAGES, lambda s: normalized(s.advantages, 0.1)
    ),
    "A2CLoss": Entry(
        losses.A2CLoss(), GIVEN_LOG_PROBS, lambda s: -np.mean(s.advantages * s.log_probs)
    ),
    "SurrogateLoss": Entry(losses.SurrogateLoss(), GIVEN_LOG_PROBS, surrogate),
    "PPOLoss": Entry(
        losses.PPOLoss(0.3),
        GIVEN_LOG_PROBS,
        lambda s: ppo(s.log_probs, s.advantages, s.old_log_probs, 0.3),
    ),
    "DPOLoss": Entry(losses.DPOLoss(1.5, 0.4), GIVEN_LOG_PROBS, dpo),
    "DriftLoss": Entry(
        initialized(losses.DriftLoss(epsilon=0.3)),
        GIVEN_LOG_PROBS,
        lambda s: drift(s, *DRIFT_AT_START, 0.3),
    ),
    "Learned": Entry(
        initialized(losses.Learned(losses.DriftLoss(5, None), DRIFT)),
        GIVEN_LOG_PROBS,
        lambda s: drift(s, *DRIFT),
    ),
    "ExpectileLoss": Entry(
        losses.ExpectileLoss(0.8),
        "values target_q_values mask",
        lambda s: np.mean([(0.8 if u > 0 else 0.2) * u * u for u in s.target_q_values - s.values]),
    ),
    "IQLPolicyLoss": Entry(
        losses.IQLPolicyLoss(2.0, 3.0),
        "log_probs advantages mask",
        lambda s: -np.mean(np.minimum(np.exp(2 * s.advantages), 3) * s.log_probs),
    ),
    "AWRLoss": Entry(
        losses.AWRLoss(0.5, 3),
        GIVEN_LOG_PROBS,
        lambda s: -np.mean(weights(s.advantages) * s.log_probs),
    ),
    "AWRLoss-thresholds": Entry(
        losses.AWRLoss(0.5, 6, THRESHOLDS),
        GIVEN_LOG_PROBS,
        lambda s: -np.mean(stepped_weights(s.advantages) * s.log_probs),
    ),
    **{
        f"SamplingAWRLoss-{name}": Entry(
            losses.SamplingAWRLoss(0.5, 3, None, *flags),
            GIVEN_LOG_PROBS,
            lambda s, shares=shares: sampling_awr(s, shares(s)),
        )
        for name, flags, shares in [
            ("drawn", (False, False), lambda s: None),
            ("listed", (False, True), lambda s: np.exp(s.old_log_probs)),
            ("reweighted", (True, False), ratios),
            ("both", (True, True), lambda s: np.exp(s.log_probs)),
        ]
    },
    **{
        f"TDLoss-{error.name}": Entry(
            losses.TDLoss(error), "td_errors mask", lambda s, cost=cost: cost(s.td_errors).mean()
        )
        for error, cost in ERRORS.items()
    },
    "TDLoss-GaussianNLLError": Entry(
        losses.TDLoss(losses.GaussianNLLError(0.01)), "td_errors log_variances mask", gaussian_nll
    ),
    "SACPolicyLoss": Entry(
        losses.SACPolicyLoss(),
        "sampled_log_probs sampled_q_values log_temperature mask",
        lambda s: np.mean(np.exp(s.log_temperature) * s.sampled_log_probs - s.sampled_q_values),
    ),
    "TemperatureLoss": Entry(
        losses.TemperatureLoss(-1.5),
        "log_temperature sampled_log_probs mask",
        lambda s: np.mean(s.log_temperature * (1.5 - s.sampled_log_probs)),
    ),
    "DeterministicPolicyLoss": Entry(
        losses.DeterministicPolicyLoss(),
        "greedy_q_values mask",
        lambda s: -s.greedy_q_values.mean(),
    ),
    "MPOFitLoss": Entry(
        losses.MPOFitLoss(DISTRIBUTION),
        "dist_inputs target_dist_inputs raw_samples sample_weights mask",
        mpo_fit,
    ),
    "KLPenalty": Entry(
        losses.KLPenalty(),
        DUALS,
        lambda s: np.mean(s.mean_multiplier * s.mean_kl + s.std_multiplier * s.std_kl),
    ),
    "MultiplierLoss": Entry(
        losses.MultiplierLoss(0.3, 0.1),
        DUALS,
        lambda s: np.mean(
            s.mean_multiplier * (0.3 - s.mean_kl) + s.std_multiplier * (0.1 - s.std_kl)
        ),
    ),
    "AWRWeights": Entry(losses.AWRWeights(0.5, 3), ADVANTAGES, lambda s: weights(s.advantages)),
    **{
        f"AWRWeightStatistic-{name}": Entry(
            losses.AWRWeightStatistic(name, 0.5, 3),
            ADVANTAGES,
            lambda s, name=name: getattr(np, name)(weights(s.advantages)),
        )
        for name in ("mean", "std", "min", "max")
    },
    "Entropy": Entry(losses.Entropy(DISTRIBUTION), "dist_inputs mask", entropy),
    "EntropyLoss": Entry(
        losses.EntropyLoss(DISTRIBUTION, 0.3), "dist_inputs mask", lambda s: -0.3 * entropy(s)
    ),
    "PolicyLoss": Entry(
        losses.PolicyLoss(DISTRIBUTION, losses.A2CLoss()),
        POLICY,
        lambda s: -np.mean(s.advantages * log_probs(s)),
    ),
    "PolicyLoss-normalized_with_entropy": Entry(
        losses.PolicyLoss(DISTRIBUTION, losses.PPOLoss(0.3), losses.NormalizeAdvantages(), 0.2),
        POLICY,
        lambda s: (
            ppo(
                log_probs(s),
                normalized(s.advantages),
                policy(s.old_dist_inputs).logpdf(s.actions),
                0.3,
            )
            - 0.2 * entropy(s)
        ),
    ),
    "ValueLoss": Entry(losses.ValueLoss(), "values returns mask", squared_error),
    "ValueLoss-clip": Entry(losses.ValueLoss(0.4), "values returns old_values mask", clipped_error),
    "A2CJointLoss": Entry(
        losses.A2CJointLoss(DISTRIBUTION),
        JOINT,
        lambda s: (
            -np.mean(joint_advantages(s) * log_probs(s))
            + 0.1 * squared_error(s)
            - 0.01 * entropy(s)
        ),
    ),
    "PPOJointLoss": Entry(
        losses.PPOJointLoss(DISTRIBUTION, 0.3, 0.5, 0.2, value_clip=0.4, normalization_epsilon=0.1),
        f"{JOINT} old_values+",
        lambda s: (
            ppo(log_probs(s), joint_advantages(s, 0.1), s.old_log_probs, 0.3)
            + 0.5 * clipped_error(s)
            - 0.2 * entropy(s)
        ),
    ),
    "AWRJointLoss": Entry(
        losses.AWRJointLoss(DISTRIBUTION, 0.5, 3, 0.7, value_clip=0.4),
        f"{AWR_JOINT} old_values+",
        lambda s: -np.mean(weights(joint_advantages(s)) * log_probs(s)) + 0.7 * clipped_error(s),
    ),
    "AdvantageMean": Entry(losses.AdvantageMean(), ADVANTAGES, lambda s: s.advantages.mean()),
    "AdvantageStd": Entry(losses.AdvantageStd(), ADVANTAGES, lambda s: s.advantages.std()),
    "ClipFraction": Entry(
        losses.ClipFraction(0.5),
        BOTH_LOG_PROBS,
        lambda s: np.mean([not 0.5 <= ratio <= 1.5 for ratio in ratios(s)]),
    ),
    "ApproximateKL": Entry(
        losses.ApproximateKL(), BOTH_LOG_PROBS, lambda s: np.mean(ratios(s) - 1 - np.log(ratios(s)))
    ),
    "ApproximateKL-plain": Entry(
        losses.ApproximateKL("plain"), BOTH_LOG_PROBS, lambda s: -np.mean(np.log(ratios(s)))
    ),
    "ApproximateKL-squared": Entry(
        losses.ApproximateKL("squared"),
        BOTH_LOG_PROBS,
        lambda s: np.mean(np.log(ratios(s)) ** 2) / 2,
    ),
    "KLDivergence": Entry(
        losses.KLDivergence(DISTRIBUTION), "dist_inputs old_dist_inputs mask", exact_kl
    ),
    "ExplainedVariance": Entry(
        losses.ExplainedVariance(),
        "values returns mask",
        lambda s: 1 - np.var(s.returns - s.values) / np.var(s.returns),
    ),
}
