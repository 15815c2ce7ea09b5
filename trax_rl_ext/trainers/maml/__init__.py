"""Model-agnostic meta-learning (Finn et al. 2017), and the policies that it trains."""

from trax_rl_ext.trainers.maml.policy import HeldOut, MetaPolicy
from trax_rl_ext.trainers.maml.trainer import MAMLTrainer

__all__ = ["HeldOut", "MAMLTrainer", "MetaPolicy"]
