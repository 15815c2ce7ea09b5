"""Reinforcement learning on JAX, in which networks, losses and metrics are all layers."""
