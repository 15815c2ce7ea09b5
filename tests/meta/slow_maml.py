"""MAML's losses by loops over tasks and episodes, with dense matrices and no layers."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tests.meta.samples import GAMMA


def find(weights, owner, name):
    (value,) = (x for path, x in weights.items() if path.startswith(owner) and name in path)
    return value


def dense(weights, owner, name, inputs):
    kernel, bias = find(weights, owner, name)
    return inputs @ kernel + bias[None]


def hidden(weights, owner, observations):
    return jnp.tanh(dense(weights, owner, "Dense_3", observations))


def policy(weights, observations):
    """Returns the means, and then log(σ / 0.5)."""
    means = dense(weights, "policy", "Dense_2", hidden(weights, "policy", observations))
    return jnp.hstack([means, jnp.tile(find(weights, "policy", "Weights"), (len(means), 1))])


def normal(outputs):
    return outputs[:, :2], 0.5 * jnp.exp(outputs[:, 2:])


def log_density(outputs, actions):
    return jax.scipy.stats.norm.logpdf(actions, *normal(outputs)).sum(axis=1)


def divergence(old, new):
    (old_mean, old_std), (mean, std) = normal(old), normal(new)
    return (
        jnp.log(std / old_std) + (old_std**2 + (old_mean - mean) ** 2) / (2 * std**2) - 0.5
    ).sum(1)


def linear_values(episodes):
    features, returns = [], []
    for episode in episodes:
        for t, o in enumerate(episode.observations):
            features.append([*o, *o**2, t / 100, (t / 100) ** 2, (t / 100) ** 3, 1])
            returns.append(sum(GAMMA**i * r for i, r in enumerate(episode.rewards[t:])))
    x = np.array(features)
    values = x @ np.linalg.solve(x.T @ x + 1e-5 * np.eye(x.shape[1]), x.T @ returns)
    ends = np.cumsum([len(episode.rewards) for episode in episodes])
    return [np.append(part, 0) for part in np.split(values, ends[:-1])]


class SlowMAML:
    """Takes a trainer's settings, its weights, and its episodes as [stage][task][episode].

    Targets, and the lengths of natural steps, are worked out once: they count as constants.
    """

    def __init__(self, settings, weights, episodes):
        self.s = settings
        self.tasks = []
        for stages in zip(*episodes, strict=True):
            adapted, batches = weights, [self._batch(weights, stages[0])]
            for stage in stages[1:]:
                if settings.inner_step == "natural":
                    batches[-1].rate = jax.jit(self._natural_rate)(adapted, vars(batches[-1]))
                adapted = jax.jit(lambda x, b=batches[-1]: self._step(x, b))(adapted)
                batches.append(self._batch(adapted, stage))
            self.tasks.append(batches)

    def over_tasks(self, term, weights):
        """Returns the mean of `term(adapted weights, query)`."""
        total = 0
        for *supports, query in self.tasks:
            adapted = weights
            for support in supports:
                adapted = self._step(adapted, support)
            total += term(adapted, query)
        return total / len(self.tasks)

    def inner_loss(self, weights, batch):
        form = {"natural": "ratio"}.get(self.s.inner_step, self.s.inner_step)
        return self._loss(weights, batch, form, self.s.inner_entropy_coeff, self.s.inner_epsilon)

    def outer_loss(self, weights, batch):
        form = {"trpo": "ratio", "a2c": "log_prob", "ppo": "ppo"}[self.s.outer_step]
        penalty = self.s.kl_coeff * self.kl(weights, batch) if form == "ppo" else 0
        return self._loss(weights, batch, form, self.s.entropy_coeff, self.s.epsilon) + penalty

    def kl(self, weights, batch):
        return batch.shares @ divergence(batch.dist_inputs, policy(weights, batch.observations))

    def value_loss(self, weights, batch):
        values = self._values(weights, batch.observations)
        errors = (values - batch.returns) ** 2
        if limit := self.s.value_clip:
            clipped = batch.old_values + jnp.clip(values - batch.old_values, -limit, limit)
            errors = jnp.maximum(errors, (clipped - batch.returns) ** 2)
        return batch.shares @ errors * (1 - GAMMA) ** 2

    def _values(self, weights, observations):
        body = hidden(
            weights, "policy" if self.s.baseline == "value_head" else "value", observations
        )
        return dense(weights, "value", "Dense_1", body)[:, 0] / (1 - GAMMA)

    def _loss(self, weights, batch, form, entropy_coeff, epsilon):
        outputs = policy(weights, batch.observations)
        log_probs = log_density(outputs, batch.actions)
        ratios = jnp.exp(log_probs - log_density(batch.dist_inputs, batch.actions))
        gains = (log_probs if form == "log_prob" else ratios) * batch.advantages
        if form == "ppo":
            clipped = jnp.clip(ratios, 1 - epsilon, 1 + epsilon)
            gains = jnp.minimum(gains, clipped * batch.advantages)
        entropies = jnp.log(normal(outputs)[1] * np.sqrt(2 * np.pi * np.e)).sum(axis=1)
        loss = -batch.shares @ (gains + entropy_coeff * entropies)
        if self.s.baseline == "value_head":
            loss += self.s.value_loss_coeff * self.value_loss(weights, batch)
        return loss

    def _natural_direction(self, weights, batch):
        flat, unravel = ravel_pytree(weights)

        def kl_from_here(other):
            outputs = (policy(x, batch.observations) for x in (weights, unravel(other)))
            return batch.shares @ divergence(*outputs)

        fisher = jax.hessian(kl_from_here)(flat) + self.s.inner_cg_damping * jnp.eye(len(flat))
        gradient = ravel_pytree(jax.grad(self.inner_loss)(weights, batch))[0]
        direction = jnp.linalg.solve(fisher, gradient)
        return unravel(direction), direction @ fisher @ direction

    def _natural_rate(self, weights, batch):
        curvature = self._natural_direction(weights, SimpleNamespace(**batch))[1]
        return jnp.sqrt(2 * self.s.inner_step_size / curvature)

    def _step(self, weights, batch):
        def moved(rate, direction):
            return jax.tree.map(lambda x, change: x - rate * change, weights, direction)

        if self.s.baseline == "adapted_critic":
            weights = moved(self.s.value_inner_step_size, jax.grad(self.value_loss)(weights, batch))
        if self.s.inner_step == "natural":
            return moved(batch.rate, self._natural_direction(weights, batch)[0])
        for _ in range(self.s.inner_n_passes if self.s.inner_step == "ppo" else 1):
            weights = moved(self.s.inner_step_size, jax.grad(self.inner_loss)(weights, batch))
        return weights

    def _batch(self, weights, episodes):
        if self.s.baseline == "linear":
            all_values = linear_values(episodes)
        else:
            states = [np.vstack([x.observations, x.next_observations[-1:]]) for x in episodes]
            flat = np.array(jax.jit(self._values)(weights, np.vstack(states)))
            all_values = np.split(flat, np.cumsum(list(map(len, states)))[:-1])
        advantages, old_values, shares = [], [], []
        for episode, values in zip(episodes, all_values, strict=True):
            values[-1] *= not episode.terminated[-1]
            errors = episode.rewards + GAMMA * values[1:] - values[:-1]
            decays = (GAMMA * self.s.gae_lambda) ** np.arange(len(errors))
            advantages += [errors[t:] @ decays[: len(errors) - t] for t in range(len(errors))]
            old_values += list(values[:-1])
            shares += [1 / len(errors) if self.s.averaging == "per_episode" else 1] * len(errors)
        advantages, shares = np.array(advantages), np.array(shares) / sum(shares)
        centred = advantages - shares @ advantages
        return SimpleNamespace(
            **{
                name: np.concatenate([getattr(episode, name) for episode in episodes])
                for name in ("observations", "actions", "dist_inputs")
            },
            shares=shares,
            old_values=np.array(old_values),
            returns=old_values + advantages,
            advantages=centred / (np.sqrt(shares @ centred**2) + 1e-5),
        )
