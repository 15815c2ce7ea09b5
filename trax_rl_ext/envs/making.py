"""Makes environments from ids and functions, with errors that name the fix."""

import contextlib
import functools
import importlib
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from trax_rl_ext.errors import UsageError, import_extra, suggestion

Env = gymnasium.Env[Any, Any]
AnyEnv = TypeVar("AnyEnv", bound=Env | VectorEnv)

_EXTRAS = ("box2d", "mujoco")
_WRONG_ARGUMENTS = re.compile("unexpected keyword argument|missing .*required")
_LACKS_A_SIZE = re.compile("missing .*required .*'num_envs'")
_LACKS_A_SPACE = re.compile("must specify an (action|observation) space")
_SEQUENCES = (tuple, list)
_UNPACKING = {
    "reset": re.compile(r"to unpack \(expected 2|cannot unpack non-iterable").search,
    "step": re.compile(r"to unpack \(expected 5|cannot unpack non-iterable").search,
}


def make_registered(env_id: str, **kwargs: Any) -> Env:
    """Returns `gymnasium.make(env_id, **kwargs)`, or raises `UsageError`."""
    return _made_by(gymnasium.make, env_id, kwargs)


def make_registered_vector(env_id: str, n_envs: int, kwargs: Mapping[str, Any]) -> VectorEnv:
    """Returns `gymnasium.make_vec(env_id, n_envs, **kwargs)`, or raises `UsageError`."""
    return _made_by(functools.partial(gymnasium.make_vec, num_envs=n_envs), env_id, kwargs)


def is_only_vector(env_id: str) -> bool:
    """Whether an id is registered with nothing but a vector entry point."""
    module, _, name = env_id.rpartition(":")
    if module:
        with contextlib.suppress(ImportError):  # Making it says so.
            importlib.import_module(module)
    return name in gymnasium.registry and gymnasium.registry[name].entry_point is None


def _made_by(make: Callable[..., Any], env_id: str, kwargs: Mapping[str, Any]) -> Any:
    if env_id.rpartition(":")[2].startswith("popgym-"):
        import_extra("popgym", needed_by=env_id)  # It registers its ids.
    if env_id.startswith("ALE/") or "NoFrameskip-" in env_id:
        import_extra("ale_py", needed_by=env_id, package="ale-py opencv-python-headless")
    try:
        return make(env_id, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        entry_point = str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))
        extra = next((extra for extra in _EXTRAS if extra in entry_point), None)
        advice = f"Run: pip install 'gymnasium[{extra}]'" if extra else str(error)
        raise UsageError(f"{env_id} needs a package that is not installed. {advice}") from error
    except gymnasium.error.NameNotFound as error:
        advice = suggestion(env_id.rpartition(":")[2], gymnasium.registry) or (
            " For one that your own module registers, write 'my_module:MyEnv-v0'."
        )
        raise UsageError(f"There is no environment {env_id!r}.{advice}") from error
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"Cannot make the environment {env_id!r}: {error}") from error
    except TypeError as error:
        _explain_arguments(error, f"RLTask.env_kwargs do not suit {env_id}")
        raise
    except (AssertionError, AttributeError, KeyError, ValueError) as error:
        if kwargs or _LACKS_A_SPACE.search(str(error)):
            given = f" with RLTask.env_kwargs = {kwargs}" if kwargs else ""
            raise UsageError(f"Cannot make {env_id}{given}: {error!r}") from error
        raise


def make_by_calling(function: Callable[..., Any], kwargs: Mapping[str, Any], n_envs: int) -> Any:
    """Returns `function(**kwargs)`, with any `num_envs` that it lacks, or raises `UsageError`."""
    try:
        return function(**kwargs)
    except TypeError as error:
        # Its signature would not say whether gin supplies that argument.
        if "num_envs" not in kwargs and _LACKS_A_SIZE.search(str(error)):
            return make_by_calling(function, {**kwargs, "num_envs": n_envs}, n_envs)
        _explain_arguments(error, "RLTask.env_kwargs do not suit the function in RLTask.env")
        raise


def apply_wrapper(wrapper: Callable[..., Any], env: Any) -> Any:
    """Returns `wrapper(env)`, or raises `UsageError`."""
    is_vector = isinstance(env, VectorEnv)
    cls = getattr(wrapper, "func", wrapper)
    if is_vector and isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper):
        raise UsageError(
            f"{cls.__name__} in RLTask.wrappers is for a single environment, and this is a vector "
            "environment. Use one from gymnasium.wrappers.vector."
        )
    try:
        wrapped = wrapper(env)
    except TypeError as error:
        _explain_arguments(
            error,
            "Each of RLTask.wrappers gets only the environment, so bind its other arguments with "
            "functools.partial or gin",
        )
        raise
    if not isinstance(wrapped, VectorEnv if is_vector else gymnasium.Env):
        raise UsageError(f"{wrapper!r} in RLTask.wrappers returned no environment.")
    return wrapped


def chain(env: Env | VectorEnv) -> list[Any]:
    """Returns the wrappers from the outermost, and then the environment in them."""
    return [env, *chain(env.env)] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def reset(env: Env | VectorEnv, name: str, seed: Any, **options: Any) -> tuple[Any, Any]:
    """Returns (observation, info) of a new episode, or raises `UsageError`."""
    result = cause = None
    try:
        result = env.reset(seed=seed, **options)
    except (AssertionError, TypeError, ValueError) as error:
        if not ("reset() got an unexpected keyword" in str(error) or _is_misread(error, "reset")):
            raise
        cause = error
    if not (isinstance(result, _SEQUENCES) and len(result) == 2):
        raise UsageError(
            f"{name} must have Gymnasium's reset(self, *, seed=None, options=None), which returns "
            "(observation, info)."
        ) from cause
    return result[0], result[1]


def step(env: Env | VectorEnv, name: str, action: Any) -> Sequence[Any]:
    """Returns the five results of a step, or raises `UsageError`."""
    result = cause = None
    try:
        result = env.step(action)
    except (AssertionError, TypeError, ValueError, gymnasium.error.Error) as error:
        if not _is_misread(error, "step"):
            raise
        cause = error
    if not (isinstance(result, _SEQUENCES) and len(result) == 5):
        raise UsageError(
            f"The step of {name} must return (observation, reward, terminated, truncated, info). "
            "In place of the old Gym's done, give terminated for a final state and truncated for "
            "a time limit."
        ) from cause
    return result


def _is_misread(error: Exception, method: str) -> bool:
    """Whether a wrapper, or Gymnasium's checker, could not take apart what that method returned."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if frame.f_code.co_name == f"env_{method}_passive_checker":
        return True
    is_wrappers = isinstance(frame.f_locals.get("self"), gymnasium.Wrapper)
    return is_wrappers and frame.f_code.co_name == method and bool(_UNPACKING[method](str(error)))


def _explain_arguments(error: TypeError, advice: str) -> None:
    if _WRONG_ARGUMENTS.search(str(error)):
        cause = str(error).partition(" was raised from")[0]
        raise UsageError(f"{advice}: {cause}") from error
