"""The actor-critic algorithms again, from their equations: loops, float64, finite differences.

It knows nothing of padding, windows or compilation, and imports nothing from the package.
"""

import dataclasses
from typing import NamedTuple

import numpy as np


class Step(NamedTuple):
    observation: np.ndarray
    action: int
    reward: float
    next_observation: np.ndarray
    terminated: bool
    truncated: bool


@dataclasses.dataclass
class SlowTrainer:
    """Full-batch momentum descent on linear heads, over a shared tanh body if there is one."""

    algorithm: str
    """One of VPG, A2C, PPO and AWR."""
    is_joint: bool
    weights: dict[str, np.ndarray]
    """For "policy", and perhaps "value" and "body": the kernel, with the bias as its last row."""
    gamma: float
    learning_rate: float
    momentum: float
    train_steps_per_epoch: int

    n_replay_epochs: int = 1
    max_slice_length: int = 1
    added_policy_slice_length: int = 0
    advantage_estimator: str = "td_lambda"
    advantage_normalization: bool = True
    advantage_normalization_epsilon: float = 1e-5
    scale_value_targets: bool = False
    normalize_observations: bool = False
    normalize_rewards: bool = False
    share_optimizer_state: bool = False
    value_clip: float | None = None
    value_loss_coeff: float = 0.1
    entropy_coeff: float = 0.0
    epsilon: float = 0.2
    target_kl: float | None = None
    beta: float = 1.0
    w_max: float = 20.0

    def __post_init__(self):
        self.slots = {}
        self.epochs = []
        self.seen_observations = []
        self.discounted_sums = []
        self.episodes = {}
        self.value_scale = 1 / (1 - self.gamma) if self.scale_value_targets else 1

    def learn(self, rows):
        """Takes each environment's steps of one epoch, and returns what should be logged."""
        logs = self._follow_episodes(rows)
        acted = [[self._log_policy(self.weights, s.observation)[s.action] for s in r] for r in rows]
        self.epochs = [*self.epochs, (rows, acted)][-self.n_replay_epochs :]
        self.rows = [row for rows, _ in self.epochs for row in rows]
        self.steps = [step for row in self.rows for step in row]
        self.old_log_probs = np.concatenate([row for _, acted in self.epochs for row in acted])

        for update in ["joint"] if self.is_joint else ["value", "policy"]:
            if update != "value" or self.algorithm != "VPG":
                logs |= self._update(update)
        self.seen_observations += [step.observation for row in rows for step in row]
        return logs

    def value(self, observation, weights=None):
        """Returns the value in the units of the normalised rewards."""
        weights = weights or self.weights
        if "value" not in weights:
            return 0.0
        return self.value_scale * _affine(weights["value"], self._features(weights, observation))[0]

    @property
    def reward_scale(self):
        return np.sqrt(np.mean(np.square(self.discounted_sums))) if self.normalize_rewards else 1

    def _follow_episodes(self, rows):
        ended = []
        for env, row in enumerate(rows):
            for step in row:
                rewards = self.episodes.setdefault(env, [])
                rewards.append(step.reward)
                self.discounted_sums.append(np.polyval(rewards, self.gamma))
                if step.terminated or step.truncated:
                    ended.append(self.episodes.pop(env))
        return {
            "rl/avg_return": np.mean([sum(rewards) for rewards in ended]),
            "rl/avg_episode_length": np.mean([len(rewards) for rewards in ended]),
        }

    def _features(self, weights, observation):
        if self.normalize_observations:
            seen = self.seen_observations
            mean, std = (np.mean(seen, axis=0), np.std(seen, axis=0)) if seen else (0, 1)
            observation = (observation - mean) / (std + 1e-5)
        return np.tanh(_affine(weights["body"], observation)) if "body" in weights else observation

    def _log_policy(self, weights, observation):
        logits = _affine(weights["policy"], self._features(weights, observation))
        return logits - np.log(np.exp(logits).sum())

    def _advantage(self, row, t):
        """Sums the TD errors from `t` to the episode's end, the row's, or as far as can be seen."""
        length, margin = self.max_slice_length, self.added_policy_slice_length
        end, decay = len(row), self.gamma
        if self.algorithm != "VPG" and self.advantage_estimator == "td_k":
            end = t + max(margin, 1)
        elif self.algorithm != "VPG" and self.advantage_estimator == "td_lambda":
            decay *= 0.95
            # The last step in sight only lends its value.
            end = t // length * length + length + margin - 1 if margin else end
        total = 0.0
        for k, step in enumerate(row[t:end]):
            later = 0 if step.terminated else self.gamma * self.value(step.next_observation)
            error = step.reward / self.reward_scale + later - self.value(step.observation)
            total += decay**k * error
            if step.terminated or step.truncated:
                break
        return total

    def _update(self, update):
        old_values = np.array([self.value(step.observation) for step in self.steps])
        estimates = np.array(
            [self._advantage(row, t) for row in self.rows for t in range(len(row))]
        )
        returns = old_values + estimates

        def measure(weights):
            # These come from self.weights, so no gradient passes through them.
            now = np.array([self.value(step.observation) for step in self.steps])
            advantages = returns - now if update == "joint" else estimates
            return self._terms(update, weights, returns, old_values, advantages)

        trained = ["body", *(["policy", "value"] if update == "joint" else [update])]
        losses, norms = [], []
        for _ in range(self.train_steps_per_epoch):
            terms = measure(self.weights)
            if self.target_kl and terms.get("approximate_kl_divergence", 0) > 1.5 * self.target_kl:
                break
            gradients = {
                name: _gradient(lambda w: measure(w)[f"{update}_loss"], self.weights, name)
                for name in trained
                if name in self.weights
            }
            losses.append(terms[f"{update}_loss"])
            norms.append(np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values())))
            for name, gradient in gradients.items():
                slot = name if self.share_optimizer_state else (update, name)
                self.slots[slot] = gradient + self.momentum * self.slots.get(slot, 0)
                self.weights[name] = self.weights[name] - self.learning_rate * self.slots[slot]
        return {f"metrics/{name}": value for name, value in measure(self.weights).items()} | {
            f"training/{update}/loss": np.mean(losses),
            f"training/{update}/gradients_l2": np.mean(norms),
            f"training/{update}/learning_rate": self.learning_rate,
            f"training/{update}/steps_per_epoch": len(losses),
        }

    def _terms(self, update, weights, returns, old_values, advantages):
        terms = {}
        if update != "policy":
            terms |= self._value_terms(weights, returns, old_values)
        if update != "value":
            terms |= self._policy_terms(weights, advantages)
            total = terms["policy_loss"] - self.entropy_coeff * terms["policy_entropy"]
            if update == "joint":
                total += self.value_loss_coeff * terms["value_loss"]
            terms[f"{update}_loss"] = total
        return terms

    def _value_terms(self, weights, returns, old_values):
        values = np.array([self.value(step.observation, weights) for step in self.steps])
        errors = (values - returns) ** 2
        if self.value_clip:
            clipped = np.clip(values, old_values - self.value_clip, old_values + self.value_clip)
            errors = np.maximum(errors, (clipped - returns) ** 2)
        return {
            "value_loss": errors.mean() / self.value_scale**2,
            "value_mean": values.mean(),
            "explained_variance": 1 - np.var(returns - values) / np.var(returns),
        }

    def _policy_terms(self, weights, advantages):
        policies = np.array([self._log_policy(weights, step.observation) for step in self.steps])
        log_probs = np.array([p[s.action] for p, s in zip(policies, self.steps, strict=True)])
        terms = {
            "advantage_mean": advantages.mean(),
            "advantage_std": advantages.std(),
            "policy_entropy": -np.sum(np.exp(policies) * policies, axis=1).mean(),
        }
        if self.advantage_normalization:
            spread = advantages.std() + self.advantage_normalization_epsilon
            advantages = (advantages - advantages.mean()) / spread
        objective = advantages * log_probs
        if self.algorithm == "PPO":
            ratios = np.exp(log_probs - self.old_log_probs)
            clipped = np.clip(ratios, 1 - self.epsilon, 1 + self.epsilon)
            objective = np.minimum(ratios * advantages, clipped * advantages)
            terms["clip_fraction"] = np.mean(ratios != clipped)
            terms["approximate_kl_divergence"] = np.mean(ratios - 1 - np.log(ratios))
        if self.algorithm == "AWR":
            awr_weights = np.minimum(np.exp(advantages / self.beta), self.w_max)
            objective = awr_weights * log_probs
            for statistic in ("mean", "std", "min", "max"):
                terms[f"awr_weight_{statistic}"] = getattr(awr_weights, statistic)()
        return terms | {"policy_loss": -objective.mean()}


def _affine(weights, inputs):
    return inputs @ weights[:-1] + weights[-1]


def _gradient(loss, weights, name, step=1e-6):
    gradient = np.zeros_like(weights[name])
    for index in np.ndindex(gradient.shape):
        shift = np.zeros_like(gradient)
        shift[index] = step
        above, below = (loss(weights | {name: weights[name] + s}) for s in (shift, -shift))
        gradient[index] = (above - below) / (2 * step)
    return gradient
