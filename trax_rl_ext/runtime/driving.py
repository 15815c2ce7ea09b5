"""Chooses the driver that runs an algorithm on a task."""

from trax_rl_ext import core
from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.core.meta.driver import MetaDriver
from trax_rl_ext.core.offline import OfflineDriver
from trax_rl_ext.envs.datasets import Recording
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime import stages


def make_driver(
    algorithm: core.Algorithm, build: core.Builder, placement: core.Placement
) -> core.Driver:
    """Returns it, after reading any dataset."""
    task, epoch = build.task, build.epoch
    if isinstance(algorithm, core.meta.MetaAlgorithm):
        return MetaDriver(task, algorithm, epoch, placement)
    parts, env = (task, algorithm, epoch, placement), task.jax_env
    online = core.HostDriver(*parts) if env is None else core.CompiledDriver(*parts, env)
    if algorithm.dataset is None:
        if algorithm.n_offline_epochs is not None:
            build.note_idle("without a dataset", "n_offline_epochs")
        return online
    if build.has_memory and isinstance(algorithm.buffer, LastEpochs) and not epoch.whole_episodes:
        raise UsageError(
            "A network has memory, which must follow a recorded episode from its start. Set "
            "n_trajectories_per_epoch."
        )
    recording = Recording.load(algorithm.dataset, task)
    return OfflineDriver(online, recording, algorithm.n_offline_epochs)


def for_one_device(algorithm: core.Algorithm, build: core.Builder) -> core.Driver:
    """Returns the driver of a member of a population, or of a run whose settings have stages."""
    one_device = core.Placement(core.Placement.local_devices()[:1])
    return stages.following(make_driver(algorithm, build, one_device))


def for_one_run(algorithm: core.Algorithm, build: core.Builder) -> core.Driver:
    """Returns the driver of a run that trains alone. Other rates then need no other programs."""
    if stages.staged_keys():
        return for_one_device(algorithm, build)
    driver = make_driver(algorithm, build, placement := core.Placement.current())
    if type(driver) in (core.CompiledDriver, core.HostDriver) and len(placement.devices) == 1:
        driver.rates = {k: v for update in algorithm.updates for k, v in update.rates.items()}
    return driver


def inputs_of(driver: core.Driver) -> dict[str, str]:
    """Returns what decides the learning beside the settings, and so counts if it differs."""
    if not isinstance(driver, OfflineDriver):
        return {}
    # A dataset keeps its name when episodes are added, and they change what each epoch reads.
    return {"The dataset's size": f"{driver.n_recorded_steps:,} steps"}
