"""Searches on a population: for settings, and for the weights of a loss."""
