"""All that exists only for Trax's sake. Most of it is loaded when it is first needed."""

from trax_rl_ext.compat import gin_files, real_trax
from trax_rl_ext.compat.checkpoints import TraxFolders
from trax_rl_ext.compat.importing import install
from trax_rl_ext.compat.old_gym import from_old_gym
from trax_rl_ext.compat.real_trax import from_trax
from trax_rl_ext.runtime import starting
from trax_rl_ext.workflows import dialects

dialects.DIALECTS["trax"] = gin_files.TraxTranslator
starting.FORMATS.append(TraxFolders())
real_trax.keep_short_names()

__all__ = ["from_old_gym", "from_trax", "install"]
