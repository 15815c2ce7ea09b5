import jax
import numpy as np

from tests.reference import assert_matches, for_each_case
from trax_rl_ext.distributions import Categorical, Gaussian


@for_each_case("log_prob", "entropy", "mode")
def test_distributions_match_the_reference(case):
    params = case["params"]
    if params["distribution"] == "Categorical":
        distribution = Categorical(params["n_categories"], params["shape"])
    else:
        distribution = Gaussian(params["shape"], params["std"], params["learn_std"])
    assert distribution.n_inputs == params["n_inputs"]
    method = jax.jit(getattr(distribution, case["kind"]))
    assert_matches(method(*map(np.array, case["inputs"].values())), case["expected"])
