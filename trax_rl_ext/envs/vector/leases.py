"""`Lease`: the use of a vector environment, which may be the user's own and have other users."""

import weakref

from gymnasium.vector import VectorEnv

from trax_rl_ext.errors import UsageError

_HOLDERS: "weakref.WeakValueDictionary[int, Lease]" = weakref.WeakValueDictionary()
"""By the id of a lent environment, whose episodes are under way in it. Tasks may share one."""


def is_free(env: VectorEnv) -> bool:
    """Whether nobody has episodes under way in a lent environment."""
    return id(env.unwrapped) not in _HOLDERS


def only_one(name: str, need: str) -> UsageError:
    """Returns the error for what needs more environments than one that cannot be copied."""
    return UsageError(
        f"The vector environment {name} cannot be copied, but {need}. As RLTask.env, pass a "
        "function that makes a new one."
    )


class Lease:
    """An environment that `is_lent` is never closed, and belongs to whoever last began in it."""

    def __init__(self, env: VectorEnv, name: str, is_lent: bool) -> None:
        self.env, self._name, self._is_lent = env, name, is_lent
        self._has_begun = False
        if is_lent:
            _HOLDERS.setdefault(id(env.unwrapped), self)

    @property
    def is_lost(self) -> bool:
        """Whether another has used the environment since this one began."""
        return self._is_lent and _HOLDERS.get(id(self.env.unwrapped)) is not self

    def begin(self) -> None:
        """Takes the environment over, before all its episodes begin anew."""
        if self._is_lent:
            if self._has_begun and not is_free(self.env):
                self.check()  # Two runs that took turns would never finish a long episode.
            _HOLDERS[id(self.env.unwrapped)], self._has_begun = self, True

    def check(self) -> None:
        """Raises `UsageError` if the episodes under way are another's."""
        if self.is_lost:
            raise only_one(self._name, "another run is training in it and has not been closed")

    def close(self) -> None:
        """Closes the environment, or hands it back."""
        if not self._is_lent:
            self.env.close()
        elif not self.is_lost:
            del _HOLDERS[id(self.env.unwrapped)]
