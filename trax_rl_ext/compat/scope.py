"""The parts of Trax that have no counterpart here, and what to say of each."""

import itertools

from trax_rl_ext.errors import UsageError

_SUPERVISED = "supervised training"
_DATA = "the data pipeline"
_SIMULATED = "the simulated-environment trainers"
_LOOP = "the inner parts of the agents that train by Trax's supervised loop"
_EARLIEST = "the trainers from before light_rl"

# Modules and configurables, by their last name.
_OUT_OF_SCOPE = {
    _SUPERVISED: """trainer trainer_lib callbacks history train Loop Trainer TrainTask EvalTask
        TransformerLM Transformer TransformerEncoder ReformerLM TimeSeriesModel
        SerializedModelEvaluation decoding""",
    _DATA: "data inputs tf_inputs Inputs batcher batch_fn data_streams sine_inputs",
    _SIMULATED: """simple simple_trainer simulated_env_problem serialization_utils space_serializer
        online_tune online_tune_env OnlineTuneEnv SimPLe RawSimulatedEnvProblem BoxSpaceSerializer
        SerializedSequenceSimulatedEnvProblem cartpole_done_fn cartpole_reward_fn acrobot_done_fn
        acrobot_reward_fn onlinetune_done_fn onlinetune_reward_fn""",
    _LOOP: "policy_tasks value_tasks LoopPolicyAgent LoopActorCriticAgent ValueAgent",
    _EARLIEST: "trainers ppo ppo_trainer awr_trainer base_trainer AwrTrainer",
}
_PARTS = {name: part for part, names in _OUT_OF_SCOPE.items() for name in names.split()}
_PARTS |= {"supervised.training": _SUPERVISED}


class OutOfScopeError(UsageError, ImportError):
    """A part of Trax that this package leaves out on purpose."""


def refuse_if_out_of_scope(dotted_name: str) -> None:
    """Raises `OutOfScopeError` if the name is, or lies in, such a part."""
    words = dotted_name.split(".")
    for name in (*words, *map(".".join, itertools.pairwise(words))):
        if name in _PARTS:
            raise out_of_scope(dotted_name, _PARTS[name])


def out_of_scope(name: str, part: str = _EARLIEST) -> OutOfScopeError:
    """Returns the error for a name in a part of Trax."""
    return OutOfScopeError(
        f"{name} belongs to {part}, which is out of scope: trax_rl_ext replaces only Trax's layers "
        "and its light_rl agents. Leave it out, or see docs/trax.md for what to use instead."
    )
