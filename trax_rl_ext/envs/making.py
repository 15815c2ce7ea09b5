"""Makes a Gymnasium environment from its id, with errors that name the fix."""

from typing import Any

import gymnasium

from trax_rl_ext.errors import UsageError, suggestion

_EXTRAS = ("box2d", "mujoco")


def make_registered(env_id: str, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Returns `gymnasium.make(env_id, **kwargs)`, or raises `UsageError`."""
    try:
        return gymnasium.make(env_id, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        entry_point = str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))
        extra = next((extra for extra in _EXTRAS if extra in entry_point), None)
        advice = f"Run: pip install 'trax_rl_ext[{extra}]'" if extra else str(error)
        raise UsageError(f"{env_id} needs a package that is not installed. {advice}") from error
    except gymnasium.error.NameNotFound as error:
        advice = suggestion(env_id.rpartition(":")[2], gymnasium.registry) or (
            " For one that your own module registers, write 'my_module:MyEnv-v0'."
        )
        raise UsageError(f"There is no environment {env_id!r}.{advice}") from error
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"Cannot make the environment {env_id!r}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        cause = str(error).partition(" was raised from")[0]
        raise UsageError(f"{env_id} does not take these RLTask.env_kwargs: {cause}") from error
