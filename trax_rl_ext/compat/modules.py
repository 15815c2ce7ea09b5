"""What each of Trax's modules holds here."""

from types import ModuleType
from typing import Any

from trax_rl_ext import advantages, distributions, losses, models, optimizers, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.compat import (
    agents,
    fastmath,
    layer_additions,
    playing,
    rl_layers,
    sequence_env,
    small_functions,
    task,
)
from trax_rl_ext.compat.old_names import RENAMED
from trax_rl_ext.core import windows


def _of(module: ModuleType, names: str = "") -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split() or module.__all__}


def _each(package: str, submodules: str, contents: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Trax gathers these in their package, so each can offer all of it."""
    return dict.fromkeys([package, *(f"{package}.{x}" for x in submodules.split())], contents)


_AGENTS = _of(agents)
_AGENTS |= {old: _AGENTS[new] for old, new in RENAMED.items() if new in _AGENTS}
_SEQUENCES = _of(sequence_env, "SequenceDataEnv copy_stream")
_ESTIMATORS = _of(advantages, "mask_discount discounted_returns monte_carlo td_k td_lambda gae")
_LOSSES = _of(losses, "A2CLoss PPOLoss AWRLoss SamplingAWRLoss awr_weights")
_OPTIMIZERS = _of(optimizers, "SGD Momentum RMSProp Adafactor Adam")

MODULES: dict[str, dict[str, Any]] = {
    "trax": {},
    "trax.shapes": _of(shapes, "ShapeDtype signature assert_shape_equals assert_same_shape"),
    "trax.test_utils": _of(small_functions, "ensure_flag"),
    "trax.rl_trainer": _of(small_functions, "train_rl"),
    **_each("trax.fastmath", "ops", fastmath.CONTENTS),
    "trax.math": fastmath.CONTENTS,
    **_each(
        "trax.layers",
        """acceleration activation_fns attention base combinators convolution core initializers
        metrics normalization pooling rnn""",
        _of(tl) | _of(layer_additions),
    ),
    **_each("trax.models", "atari_cnn mlp rl transformer", _of(models) | {"PureMLP": models.MLP}),
    **_each("trax.optimizers", "adafactor adam base momentum rms_prop", _OPTIMIZERS),
    "trax.lr_schedules": small_functions.SCHEDULES_OF_2020,
    "trax.supervised": {},
    "trax.supervised.lr_schedules": small_functions.SCHEDULES,
    **_each(
        "trax.rl",
        "actor_critic actor_critic_joint training",
        _AGENTS | _LOSSES | _of(small_functions, "every"),
    ),
    "trax.rl.advantages": _ESTIMATORS | {"discount_gae": advantages.gae},
    "trax.rl.distributions": _of(distributions) | _of(small_functions, "create_distribution"),
    **_each("trax.rl.envs", "data_envs", _SEQUENCES),
    "trax.rl.normalization": small_functions.NORMALIZATION
    | {"Normalize": tl.Normalize, "LayerNormSquash": models.LayerNormSquash},
    "trax.rl.rl_layers": _of(rl_layers),
    "trax.rl.task": {"RLTask": task.TraxTask, "TrajectoryNp": windows.TimeStepBatch}
    | _of(windows, "TimeStepBatch EnvInfo")
    | _of(playing, "Trajectory play"),
}
