"""The flags of Trax's binaries that mean nothing here. They are accepted, with a notice."""

import logging

from absl import flags

_WITH_VALUES = """jax_xla_backend jax_backend_target dataset model data_dir log_level
    envs_output_dir train_batch_size eval_batch_size trajectory_dump_dir gpu_cluster_chief_ip
    gpu_cluster_n_hosts gpu_cluster_host_id gpu_cluster_port verbosity v stderrthreshold log_dir"""
_SWITCHES = """use_tpu enable_eager_execution tf_xla tf_opt_pin_to_host tf_opt_layout
    tf_xla_forced_compile tf_allow_float64 xm parallelize_envs async_mode logtostderr
    alsologtostderr"""

_logger = logging.getLogger(__name__)


def define(options: flags.FlagValues) -> None:
    """Adds them to `options`."""
    for name in _WITH_VALUES.split():
        flags.DEFINE_string(name, None, "Trax's.", flag_values=options)
    for name in _SWITCHES.split():
        flags.DEFINE_boolean(name, None, "Trax's.", flag_values=options)


def note_idle(options: flags.FlagValues) -> None:
    """Names those that were given."""
    names = [*_WITH_VALUES.split(), *_SWITCHES.split()]
    if given := [f"--{name}" for name in names if options[name].present]:
        _logger.warning("These flags of Trax's have no effect here: %s.", ", ".join(given))
