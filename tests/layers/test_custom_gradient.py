import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.samples import KEY, Calls, Gain, Noise, Total, X, assert_close, initialized
from trax_rl_ext import layers as tl
from trax_rl_ext.layers.frame import current_frame


class Square(Gain):
    """w * x², with cotangents that are 10 and 100 times the true ones, to tell them apart."""

    def forward(self, inputs):
        return self.weights * inputs**2

    def backward(self, inputs, output, grad, weights, state, new_state, rng):
        return 10 * grad * 2 * weights * inputs, 100 * jnp.sum(grad * output / weights)


class WithRule(Calls):
    def __init__(self, rule, *sublayers):
        super().__init__(lambda self, x: tl.Serial(self.sublayers)(x), *sublayers)
        self._rule = rule

    def backward(self, inputs, output, grad, weights, state, new_state, rng):
        return self._rule(grad=grad, weights=weights, state=state, new_state=new_state)


def total_of(layer):
    return lambda x, weights: layer.pure_fn(x, weights, layer.state, KEY)[0].sum()


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f: jax.grad(f, (0, 1)),
        lambda f: jax.jit(jax.grad(f, (0, 1))),
        lambda f: jax.grad(jax.jit(f), (0, 1)),
        lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), (0, 1)),
    ],
    ids=["plain", "jit_outside", "jit_inside", "vmap_inside"],
)
def test_backward_gives_the_cotangents_of_inputs_and_weights(differentiate):
    model = initialized(tl.Serial(Square()))
    with jax.checking_leaks():
        gradients = differentiate(total_of(model))(X, (3.0,))
    assert_close(gradients, (60 * X, (100 * np.sum(X**2),)))
    assert model.weights == (2,)


def test_backward_under_vmap_gives_a_gradient_per_example():
    gradients = jax.vmap(jax.grad(total_of(Square()), 1), (0, None))(X, 3.0)
    assert_close(gradients, 100 * np.sum(X**2, axis=1))


def test_a_second_derivative_differentiates_the_rule_and_uses_it():
    total = total_of(Square())
    assert_close(jax.jit(jax.grad(jax.grad(total)))(0.5, 3.0), 10 * 2 * 3)
    # The rule for the weight reads the output, whose own derivative comes from the rule.
    assert_close(jax.jit(jax.grad(jax.grad(total, 1)))(0.5, 3.0), 100 * 10 * 2 * 0.5)


def test_backward_inside_a_scan():
    gradients = jax.grad(total_of(tl.Scan(Square(), n_carry=0)), (0, 1))(X, (3.0,))
    assert_close(gradients, (60 * X, (100 * np.sum(X**2),)))


def test_a_combinators_backward_gets_nested_weights_and_both_states():
    def rule(grad, weights, state, new_state):
        return grad * weights[1], ((), 1000 * state[0] + new_state[0])

    model = initialized(WithRule(rule, Total(), Gain()))
    model.state = (np.float32(7), ())
    gradients = jax.jit(jax.grad(total_of(model), (0, 1)))(X, ((), 3.0))
    assert_close(gradients, (np.full_like(X, 3), ((), 7000 + 8 + X.sum())))


def test_state_is_updated_and_gets_no_gradient():
    model = initialized(WithRule(lambda grad, **_: (grad, ()), Total()))
    new_state = jax.value_and_grad(lambda x, s: model.pure_fn(x, (), (s,), KEY)[1][0], (0, 1))
    assert_close(new_state(X, 7.0), (8 + X.sum(), (np.zeros_like(X), 0)))


def test_backward_gets_the_key_that_forward_had():
    class Jitter(tl.Layer):
        def forward(self, inputs):
            return inputs * jax.random.uniform(self.rng)

        def backward(self, inputs, output, grad, weights, state, new_state, rng):
            return grad * jax.random.uniform(rng), ()

    jitter = Jitter()
    value, gradient = jax.value_and_grad(jax.jit(tl.Serial(jitter, jitter)))(1.0)
    assert_close(gradient, value)


def test_sublayers_get_new_keys_at_each_use():
    layer = WithRule(None, Noise())
    first, second = tl.Branch(layer, layer)(X)
    assert first != second


def test_integer_inputs_take_none_as_their_cotangent():
    class Repeat(tl.Layer):
        def forward(self, inputs):
            return inputs[0] * inputs[1]

        def backward(self, inputs, output, grad, weights, state, new_state, rng):
            return [-grad * inputs[1], None], ()

    assert jax.grad(lambda x: Repeat(n_in=2)((x, jnp.int32(3))))(1.0) == -3


def test_an_exception_in_backward_corrupts_nothing():
    model = initialized(WithRule(lambda **_: 1 / 0, Gain(2)))
    with pytest.raises(tl.LayerError, match="WithRule failed: ZeroDivisionError"):
        jax.grad(total_of(model))(X, (3.0,))
    assert model.weights == (2,)
    assert current_frame() is None


def test_a_missing_cotangent_is_refused():
    model = initialized(WithRule(lambda grad, **_: (grad, ()), Gain()))
    with pytest.raises(tl.LayerError, match="one cotangent for each"):
        jax.grad(total_of(model))(X, (3.0,))
