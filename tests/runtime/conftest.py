"""Chooses the kind of population, which on a CPU would be that of separate runs."""

import pytest


@pytest.fixture
def stacking(monkeypatch):
    """Takes the way of accelerators."""
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", "1")


@pytest.fixture(params=["separate", "stack"])
def kind(request, monkeypatch):
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", str(int(request.param == "stack")))
    return request.param


@pytest.fixture(autouse=True)
def _separate_unless_chosen(monkeypatch):
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", "0")
