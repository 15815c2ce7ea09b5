"""What `benchmarks.speed` runs."""

from typing import NamedTuple


class Case(NamedTuple):
    """A config from `gin_configs/bench`, and how it is run."""

    workload: str
    peer: str | None = None
    n_seeds: int = 1
    bindings: tuple[str, ...] = ()
    sweep: tuple[str, ...] = ()
    is_cached: bool = False
    """Whether it finds the programs of the case before it, or else an empty cache."""
    is_saved: bool = True
    compared_with: str = ""
    """Another case of its suite."""


def _wider(n: int) -> tuple[str, ...]:
    """Returns n times the environments, and so the epochs' size, the batches and the budget."""
    sizes = {"RLTask.n_envs": 16, "train_rl.n_interactions": 102_400}
    sizes |= {f"PPOTrainer.{name}_batch_size": 512 for name in ("policy", "value")}
    sizes |= {"PPOTrainer.n_interactions_per_epoch": 2048}
    return tuple(f"{key} = {n * size}" for key, size in sizes.items())


def _cold_and_warm(name: str, case: Case) -> dict[str, Case]:
    other = case.compared_with and f"{case.compared_with}_again"
    return {name: case, f"{name}_again": case._replace(is_cached=True, compared_with=other)}


_ONE_EPOCH = Case("ppo_cartpole_4_envs", bindings=("train_rl.n_epochs = 1",))
_RATES = (f"linear_decay.max_value = {[k / 100_000 for k in range(1, 65)]}",)
# Reports in the last tenth give returns that compare with those of PureJaxRL's last epoch.
_AGENTS = Case("ppo_cartpole_4_envs", "purejaxrl", bindings=("train_rl.report_every = 50_000",))
_PONG_IN_ENVPOOL = (
    "RLTask.env = 'Pong-v5'",
    "RLTask.backend = 'envpool'",
    "AtariCnnBody.channels_first = True",
)

SUITES = {
    "cpu": {
        **_cold_and_warm("ppo", Case("ppo_cartpole", "rejax")),
        "ppo_16_seeds": Case("ppo_cartpole", "rejax", n_seeds=16),
        "dqn": Case("dqn_cartpole", "rejax"),
        "sac": Case("sac_pendulum", "rejax"),
        "cheetah": Case("ppo_halfcheetah", "sbx"),
        "cheetah_envpool": Case("ppo_halfcheetah", "sbx", bindings=("RLTask.backend = 'envpool'",)),
    },
    "images": {
        "breakout": Case("ppo_breakout_minatar", "rejax"),
        "pong": Case("ppo_pong", "sb3"),
        "pong_envpool": Case("ppo_pong", "sb3", bindings=_PONG_IN_ENVPOOL),
    },
    "population": {
        **_cold_and_warm("16_seeds", _ONE_EPOCH._replace(n_seeds=16)),
        **_cold_and_warm("1024_seeds", _ONE_EPOCH._replace(n_seeds=1024, compared_with="16_seeds")),
        **_cold_and_warm("64_seeds", _ONE_EPOCH._replace(n_seeds=64)),
        **_cold_and_warm("64_rates", _ONE_EPOCH._replace(sweep=_RATES, compared_with="64_seeds")),
    },
    "scaling": {
        "ppo": Case("ppo_cartpole", bindings=_wider(1)),
        "ppo_10x_envs": Case("ppo_cartpole", bindings=_wider(10)),
        "ppo_10x_seeds": Case("ppo_cartpole", n_seeds=10, bindings=_wider(1)),
        "dqn": Case("dqn_cartpole"),
        "dqn_10x_buffer": Case("dqn_cartpole", bindings=("DQNTrainer.buffer_size = 500_000",)),
    },
    "gpu": {
        **_cold_and_warm("ppo", _AGENTS._replace(is_saved=False)),
        "ppo_2048_seeds": _AGENTS._replace(n_seeds=2048, is_saved=False),
        "ppo_2048_folders": _AGENTS._replace(n_seeds=2048, compared_with="ppo_2048_seeds"),
        "ppo_4096_envs": Case("ppo_cartpole_4096_envs"),
        "sac": Case("sac_pendulum", "rejax"),
        "dqn": Case("dqn_cartpole", "rejax"),
        "dqn_tape": Case("dqn_tape"),
    },
}
