"""All that exists only for Trax's sake. Most of it is loaded when it is first needed."""

from trax_rl_ext.compat import gin_files
from trax_rl_ext.compat.checkpoints import TraxFolders
from trax_rl_ext.compat.gin_files import install
from trax_rl_ext.compat.old_gym import from_old_gym
from trax_rl_ext.compat.real_trax import from_trax
from trax_rl_ext.config import config_formats, precedence
from trax_rl_ext.runtime import starting

config_formats.FORMATS["trax"] = gin_files.TraxTranslator
starting.FORMATS.append(TraxFolders())
precedence.keep_short_names("trax")

__all__ = ["from_old_gym", "from_trax", "install"]
