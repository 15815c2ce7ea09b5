"""SAC, TD3, MPO and DQN on linear networks, in NumPy, with gradients by finite differences.

A network is one matrix, whose last row is the bias. Actions go from 0 to 4.
"""

import numpy as np
from scipy import optimize, special, stats

CENTRE, RADIUS = 2.0, 2.0


def noise(shape):
    """Stands for the Gaussian noise of both versions."""
    return 1.7 * np.sin(1 + 2.3 * np.arange(np.prod(shape))).reshape(shape)


def subset(size):
    """Stands for the random subset of both versions: the last critics."""
    return slice(-size, None) if size else slice(None)


def linear(matrix, inputs):
    return inputs @ matrix[:-1] + matrix[-1]


def gradient(loss, weights):
    result = np.zeros_like(weights)
    for index in np.ndindex(weights.shape):
        nudge = np.zeros_like(weights)
        nudge[index] = 1e-6
        result[index] = (loss(weights + nudge) - loss(weights - nudge)) / 2e-6
    return result


def q(critic, observations, actions):
    """Observations are [B, 2], and actions [B] or [n, B]."""
    return linear(critic[[0, 1, 3]], observations)[:, 0] + critic[2] * (actions - CENTRE) / RADIUS


def gaussian(policy, observations):
    mean, log_std = linear(policy, observations).T
    return mean, np.exp(log_std)


def squashed_sample(policy, observations):
    """Returns actions and their log-densities."""
    mean, std = gaussian(policy, observations)
    points = mean + std * noise(mean.shape)
    slopes = RADIUS / np.cosh(points) ** 2
    return CENTRE + RADIUS * np.tanh(points), stats.norm(mean, std).logpdf(points) - np.log(slopes)


class SlowTrainer:
    """`settings` are the trainer's. Each step returns what it logs."""

    def __init__(self, weights, settings, gamma, rates):
        self.weights, self.targets = dict(weights), dict(weights)
        self.s, self.gamma, self.rates = settings, gamma, rates
        self.critics = sorted(name for name in weights if name.startswith("value"))
        self.n_value_steps = 0

    def descend(self, losses):
        """Steps all these weights at once, each on its own loss."""
        rate = self.rates.get
        self.weights |= {
            name: self.weights[name] - rate(name[:5]) * gradient(loss, self.weights[name])
            for name, loss in losses.items()
        }

    def reduce(self, values):
        slow = {"min": np.min, "median": np.median}[self.s.ensemble_reduction]
        return slow(values[subset(self.s.subset_size)], axis=0)

    def target_q(self, observations, actions):
        return self.reduce([q(self.targets[name], observations, actions) for name in self.critics])

    def cost(self, errors):
        return np.mean(errors**2)

    def value_step(self, b):
        bootstraps = np.where(b.terminated, 0, self.next_values(b.next_observations))
        returns = b.rewards + self.gamma * bootstraps
        errors = np.array([self.taken_q(self.weights[k], b) - returns for k in self.critics])
        costs = list(map(self.cost, errors))
        self.descend(
            dict.fromkeys(
                self.critics, lambda w: self.cost(self.taken_q(w, b) - returns) / len(costs)
            )
        )
        self.n_value_steps += 1
        if self.n_value_steps % self.s.sync_freq == 0:
            tau = self.s.tau
            self.targets = {
                k: tau * self.weights[k] + (1 - tau) * x for k, x in self.targets.items()
            }
        return {
            "value_loss": np.mean(costs),
            **{f"value_loss_{i}": cost for i, cost in enumerate(costs) if len(costs) > 1},
            "value_mean": np.mean(errors + returns),
            "returns_mean": returns.mean(),
            "bootstrap_mean": bootstraps.mean(),
            "td_error_min": errors.min(),
            "td_error_max": errors.max(),
        }

    def taken_q(self, critic, b):
        return q(critic, b.observations, CENTRE + RADIUS * np.tanh(b.raw_actions[:, 0]))

    def greedy_action(self, policy, observations):
        return CENTRE + RADIUS * np.tanh(linear(policy, observations)[:, 0])

    def values(self, observations):
        greedy = self.greedy_action(self.weights["policy"], observations)
        return np.mean([q(self.weights[k], observations, greedy) for k in self.critics], axis=0)


class SlowSAC(SlowTrainer):
    @property
    def alpha(self):
        return np.exp(self.weights["duals"][0]) if self.s.learn_temperature else self.s.temperature

    def next_values(self, observations):
        actions, log_probs = squashed_sample(self.weights["policy"], observations)
        return self.target_q(observations, actions) - self.alpha * log_probs

    def policy_step(self, b):
        def loss(policy):
            actions, log_probs = squashed_sample(policy, b.observations)
            each = [q(self.weights[k], b.observations, actions) for k in self.critics]
            combine = np.mean if self.s.subset_size else np.min
            return np.mean(self.alpha * log_probs - combine(each, axis=0))

        entropy = -squashed_sample(self.weights["policy"], b.observations)[1].mean()
        aim = np.log(RADIUS) - 1 if self.s.target_entropy is None else self.s.target_entropy
        losses = {"policy": loss}
        logs = {"policy_entropy": entropy, "temperature": self.alpha}
        if self.s.learn_temperature:
            losses["duals"] = lambda log_alpha: log_alpha[0] * (entropy - aim)
            logs["temperature_loss"] = losses["duals"](self.weights["duals"])
        logs["policy_loss"] = loss(self.weights["policy"])
        self.descend(losses)
        return logs


class SlowTD3(SlowTrainer):
    def taken_q(self, critic, b):
        return q(critic, b.observations, b.raw_actions[:, 0].clip(0, 4))

    def next_values(self, observations):
        limit = self.s.target_noise_clip
        offsets = (self.s.target_noise_std * noise((len(observations),))).clip(-limit, limit)
        actions = self.greedy_action(self.targets["policy"], observations) + RADIUS * offsets
        return self.target_q(observations, actions.clip(0, 4))

    def policy_step(self, b):
        def loss(policy):
            actions = self.greedy_action(policy, b.observations)
            return -q(self.weights["value_0"], b.observations, actions).mean()

        logs = {"policy_loss": loss(self.weights["policy"])}
        self.descend({"policy": loss})
        return logs


class SlowMPO(SlowTrainer):
    def next_values(self, observations):
        return self.target_q(observations, squashed_sample(self.targets["policy"], observations)[0])

    def policy_step(self, b):
        s, bounds = self.s, np.array([self.s.epsilon_mean, self.s.epsilon_std])
        old_mean, old_std = gaussian(self.targets["policy"], b.observations)
        points = old_mean + old_std * noise((len(old_mean), s.n_sampled_actions)).T
        scores = q(self.targets["value_0"], b.observations, CENTRE + RADIUS * np.tanh(points))

        def dual(eta):
            log_means = special.logsumexp(scores / eta, axis=0, b=1 / len(scores))
            return eta * (s.epsilon + log_means.mean())

        eta = optimize.minimize_scalar(dual, bounds=(1e-4, 100), options={"xatol": 1e-8}).x
        shares = special.softmax(scores / eta, axis=0)

        def fit(policy):
            mean, std = gaussian(policy, b.observations)
            both = stats.norm(mean, old_std).logpdf(points) + stats.norm(old_mean, std).logpdf(
                points
            )
            return -np.mean(np.sum(shares * both, axis=0))

        def kls(policy):
            mean, std = gaussian(policy, b.observations)
            of_std = np.log(std / old_std) + old_std**2 / (2 * std**2) - 0.5
            return np.mean([(mean - old_mean) ** 2 / (2 * old_std**2), of_std], axis=1)

        now, alphas = kls(self.weights["policy"]), np.logaddexp(0, self.weights["duals"])
        logs = {
            "policy_loss": fit(self.weights["policy"]),
            "kl_penalty": alphas @ now,
            "multiplier_loss": alphas @ (bounds - now),
            "weight_temperature": eta,
            **dict(zip(("mean_kl", "std_kl"), now, strict=True)),
            **dict(zip(("mean_multiplier", "std_multiplier"), alphas, strict=True)),
        }
        self.descend(
            {
                "policy": lambda policy: fit(policy) + alphas @ kls(policy),
                "duals": lambda raw: np.logaddexp(0, raw) @ (bounds - now),
            }
        )
        return logs


class SlowDQN(SlowTrainer):
    def all_q(self, head, observations):
        outputs = linear(head, observations)
        if not self.s.dueling:
            return outputs
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(axis=1, keepdims=True)

    def mean_q(self, observations):
        return np.mean([self.all_q(self.weights[k], observations) for k in self.critics], axis=0)

    def cost(self, errors):
        return special.huber(1, errors).mean()

    def taken_q(self, head, b):
        return self.all_q(head, b.observations)[
            range(len(b.raw_actions)), b.raw_actions.astype(int)
        ]

    def next_values(self, observations):
        each = np.array([self.all_q(self.targets[k], observations) for k in self.critics])
        if not self.s.double_dqn:
            return self.reduce(each.max(axis=2))
        return self.reduce(each[:, range(len(observations)), self.mean_q(observations).argmax(1)])

    def values(self, observations):
        return self.mean_q(observations).max(axis=1)
