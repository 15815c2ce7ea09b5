"""How a class declares settings. Those of the trainers are in tests/trainers/test_settings.py."""

import dataclasses
import inspect

import gin
import pytest

import trax_rl_ext as rl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Fraction, Group, Size


@dataclasses.dataclass(frozen=True)
class Steps:
    size: Size = 8
    n: "Count" = 1


@gin.configurable
@rl.settings
class Base:
    rate: "Fraction" = 0.5
    inner = Group(Steps, "inner_", size=4)
    outer = Group(Steps, names={"n": "n_outer"})


@rl.settings
class Derived(Base):
    rate = 0.25
    depth: Size = 2
    widths: list = dataclasses.field(default_factory=list)


def test_groups_are_flat_settings_with_their_own_names_and_defaults():
    defaults = {k: v.default for k, v in inspect.signature(Base).parameters.items()}
    assert defaults == {"rate": 0.5, "inner_size": 4, "inner_n": 1, "size": 8, "n_outer": 1}
    made = Base(inner_n=3, size=1e2)
    assert (made.inner, made.outer) == (Steps(4, 3), Steps(100, 1))


@pytest.mark.parametrize("cls", [Base, Derived])
@pytest.mark.parametrize("name", ["rate", "inner_n", "size"])
def test_values_are_checked_also_under_annotations_that_are_strings(cls, name):
    with pytest.raises(UsageError, match=rf"{cls.__name__}\.{name} must be .*, but is -1"):
        cls(**{name: -1})


def test_a_subclass_changes_defaults_and_inherits_bindings_which_its_arguments_override():
    assert (Derived().rate, Derived().depth, Derived().widths) == (0.25, 2, [])
    gin.parse_config(["Base.rate = 0.75", "Base.inner_size = 5"])
    assert (Derived().rate, Derived().inner.size, Derived(rate=1).rate) == (0.75, 5, 1)


def test_mistakes_in_declaring_are_named():
    class Undecorated(Base):
        depth: Size = 2

    class WithConstructor:
        def __init__(self):
            pass

    with pytest.raises(
        UsageError, match=r"no setting 'depth'\. Decorate the class with @rl\.settings"
    ):
        Undecorated(depth=3)
    with pytest.raises(UsageError, match="already has one"):
        rl.settings(WithConstructor)
    with pytest.raises(UsageError, match=r"Steps has no field 'sise'\. Did you mean 'size'"):
        Group(Steps, sise=1)
    with pytest.raises(UsageError, match=r"Needy\.depth has no default"):
        rl.settings(type("Needy", (Base,), {"__annotations__": {"depth": Size}}))()
