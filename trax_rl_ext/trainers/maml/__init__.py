"""Model-agnostic meta-learning (Finn et al. 2017)."""

from trax_rl_ext.trainers.maml.trainer import MAMLTrainer

__all__ = ["MAMLTrainer"]
