import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.samples import (
    KEY,
    OTHER_KEY,
    Calls,
    Gain,
    Noise,
    Total,
    X,
    assert_close,
    initialized,
    network_of,
    normal,
    steps_of,
)
from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.frame import current_frame


def nested_model():
    return tl.Serial(Gain(2), tl.Branch([Total(), Gain(3)], Gain(5)), tl.Add())


class TestVariables:
    def test_they_nest_like_the_sublayers(self):
        model = nested_model()
        weights, state = model.init(shapes.signature(X))
        assert weights == model.weights == (2, ((), (((), 3), 5)), ())
        assert state == model.state == ((), ((), ((0, ()), ())), ())

    def test_assigning_reaches_each_sublayer(self):
        model = initialized(nested_model())
        model.weights = [10.0, [(), [[(), 1.0], 2.0]], ()]
        assert model.sublayers[0].weights == 10
        assert_close(model(X), 30 * X)

    def test_a_tree_of_the_wrong_form_changes_nothing(self):
        model = initialized(tl.Serial(Gain(2), tl.Serial(Gain(3), Gain(4))))
        with pytest.raises(UsageError, match="has 2 sublayers"):
            model.weights = (7.0, (8.0,))
        assert model.weights == (2, (3, 4))

    def test_init_draws_by_its_key(self):
        model = tl.Serial(tl.Dense(3), tl.Dense(3))
        first, second, again = (model.init(X, key)[0] for key in (KEY, OTHER_KEY, KEY))
        assert_close(first, again)
        assert not np.allclose(first[0][0], second[0][0])
        assert not np.allclose(first[0][0], first[1][0])

    def test_a_call_keeps_the_new_state(self):
        total = Total()
        model = initialized(tl.Serial(total))
        model(X)
        model(X)
        assert_close(total.state, 2 * (1 + X.sum()))

    def test_given_weights_serve_one_call_and_given_state_is_continued(self):
        model = initialized(tl.Serial(Total(), Gain(2)))
        assert_close(model(X, weights=((), 5.0), state=(10.0, ())), 5 * X)
        assert_close((model.weights, model.state), (((), 2), (11 + X.sum(), ())))

    def test_pure_fn_changes_nothing(self):
        model = initialized(tl.Serial(Total(), Gain(2)))
        result = model.pure_fn(X, ((), 5.0), (10.0, ()), KEY)
        assert_close(result, (5 * X, (11 + X.sum(), ())))
        assert (model.weights, model.state) == (((), 2), (0, ()))

    def test_output_signature_needs_no_init_and_does_none(self):
        model = tl.Serial(tl.Dense(5), tl.Dup())
        assert model.output_signature(shapes.signature(X)) == (shapes.ShapeDtype((2, 5)),) * 2
        assert model.weights == ((), ())

    def test_a_combinator_may_call_a_sublayer_through_pure_fn(self):
        def forward(self, x):
            return self.sublayers[0].pure_fn(x, self.weights[0], self.state[0], self.rng)[0]

        model = initialized(Calls(forward, Gain(3)))
        assert model.weights == (3,)
        assert_close(model(X), 3 * X)

    def test_a_combinator_may_initialise_its_sublayers_itself(self):
        class Chain(tl.Serial):
            def init_weights_and_state(self, input_signature):
                for layer in self.sublayers:
                    layer.init(input_signature)
                    input_signature = layer.output_signature(input_signature)

        by_hand = Chain(tl.Dense(3), Total(), Gain(), name="Serial")
        by_data = tl.Serial(tl.Dense(3), Total(), Gain())
        assert_close(by_hand.init(X, KEY), by_data.init(X, KEY))


class TestSharing:
    def test_a_layer_used_twice_has_one_set_of_weights_whose_gradients_add(self):
        gain = Gain(3)
        model = initialized(tl.Serial(gain, gain))
        assert model.weights == (3, tl.GET_WEIGHTS_FROM_CACHE)
        gradient = jax.grad(lambda weights: model(X, weights=weights).sum())(model.weights)
        assert_close(gradient, (2 * 3 * X.sum(), tl.GET_WEIGHTS_FROM_CACHE))

    def test_one_marker_stands_for_a_shared_combinator(self):
        block = tl.Serial(Gain(2), Total())
        model = initialized(tl.Serial(block, block))
        assert model.weights == ((2, ()), tl.GET_WEIGHTS_FROM_CACHE)
        assert model.state == (((), 0), tl.GET_STATE_FROM_CACHE)

    def test_the_second_use_sees_the_state_of_the_first(self):
        total = Total()
        initialized(tl.Serial(total, total))(X)
        assert_close(total.state, 2 * (1 + X.sum()))


class TestTracing:
    @pytest.mark.parametrize(
        "transform", [jax.jit, jax.vmap, lambda f: jax.grad(lambda x: f(x).sum())]
    )
    @pytest.mark.parametrize("arguments", [{}, {"weights": (5.0, ())}, {"rng": KEY}], ids=str)
    def test_a_traced_call_changes_no_layer(self, transform, arguments):
        model = initialized(tl.Serial(Gain(2), Total()))
        with jax.checking_leaks():
            transform(lambda x: model(x, **arguments))(X)
        assert (model.weights, model.state) == ((2, ()), ((), 0))

    def test_a_traced_init_returns_weights_and_keeps_none(self):
        model = tl.Dense(3)
        with jax.checking_leaks():
            (kernels, _), _ = jax.vmap(lambda key: model.init(X, key))(jnp.stack([KEY, OTHER_KEY]))
        assert model.weights == ()
        assert_close(kernels[1], model.init(X, OTHER_KEY)[0][0])

    @pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
    def test_an_exception_leaves_no_trace(self, transform):
        model = tl.Serial(Gain(), Total(), tl.Fn("Fails", lambda x: x.reshape(7)))
        model.weights, model.state = (2.0, (), ()), ((), 0.0, ())
        with pytest.raises(tl.LayerError):
            transform(lambda weight: model(X, weights=(weight, (), ())))(5.0)
        assert (model.weights, model.state) == ((2, (), ()), ((), 0, ()))
        assert current_frame() is None


class TestKeys:
    def test_each_layer_and_each_use_has_its_own(self):
        shared = Noise()
        model = tl.Branch(shared, shared, Noise())
        draws = [float(draw) for key in (KEY, OTHER_KEY) for draw in model(X, rng=key)]
        assert len(set(draws)) == 6
        assert_close(model(X, rng=KEY), tuple(draws[:3]))

    def test_inserting_a_layer_reseeds_no_other(self):
        plain = initialized(tl.Serial(tl.Dense(3), Noise()), rng=KEY)
        longer = initialized(tl.Serial(tl.Dropout(0.5), tl.Dense(3), Gain(), Noise()), rng=KEY)
        assert_close(longer.weights[1], plain.weights[0])
        assert longer(X) == plain(X)

    def test_the_same_explicit_key_gives_a_sublayer_the_same_numbers(self):
        def forward(self, x):
            return [float(self.sublayers[0](x, rng=key)) for key in (KEY, KEY, OTHER_KEY)]

        first, second, third = Calls(forward, Noise())(X)
        assert first == second != third


class TestHelpers:
    """Layers that another layer calls without listing them as sublayers."""

    def test_each_has_its_own_key_which_follows_that_of_the_call(self):
        def forward(self, x):
            shared = Noise()
            return jnp.stack([*tl.Branch(shared, shared)(x), *tl.Branch(shared, shared)(x)])

        model = tl.Branch(Calls(forward), Calls(forward))
        draws = np.ravel([model(X, rng=key) for key in (KEY, OTHER_KEY)])
        assert len(set(draws)) == 16

    def test_one_reseeds_no_other(self):
        def user_of_noise(name):
            return tl.Fn(name, lambda x: Noise()(x))

        alone = tl.Serial(user_of_noise("Last"))
        assert tl.Serial(user_of_noise("First"), user_of_noise("Last"))(X) == alone(X)

    def test_they_see_the_mode_and_the_steps(self):
        inputs, steps = normal(2, 3, 2, 2), steps_of(np.ones((2, 3)))
        model = tl.Fn("Flat", lambda x: tl.Serial(tl.Dropout(0.5), tl.Flatten())(x))
        network, variables = network_of(model, inputs, steps)
        assert_close(network.apply(variables, inputs, steps=steps).outputs, inputs.reshape(2, 3, 4))

    def test_a_listed_layer_inside_one_uses_the_variables_of_the_call(self):
        model = initialized(Calls(lambda self, x: tl.Serial(self.sublayers)(x), Total(), Gain(2)))
        outputs, state = model.pure_fn(X, ((), 7.0), model.state, None)
        assert_close((outputs, state), (7 * X, (1 + X.sum(), ())))

    def test_one_with_variables_is_a_constant(self):
        helper = initialized(tl.Serial(Gain(3), Total()))
        network, variables = network_of(tl.Fn("Frozen", lambda x: helper(x)))
        assert_close(network.apply(variables, X).outputs, 3 * X)
        assert (variables.weights, helper.state) == ({}, ((), 0))

    def test_their_weights_can_be_kept_by_the_caller(self):
        class Twice(tl.Layer):
            def init_weights_and_state(self, input_signature):
                self.weights = [tl.Dense(3).init(input_signature)[0] for _ in range(2)]

            def forward(self, x):
                return sum(tl.Dense(3)(x, weights=weights) for weights in self.weights)

        model = initialized(tl.Serial(Twice()))
        (first, _), (second, _) = model.weights[0]
        assert not np.allclose(first, second)
        assert_close(model(X), X @ (first + second))


class TestFn:
    def test_it_has_an_input_for_each_argument(self):
        layer = tl.Fn("Gap", lambda returns, values: returns - values)
        assert (layer.n_in, layer.input_names) == (2, ("returns", "values"))
        assert layer([5, 3]) == 2

    @pytest.mark.parametrize(
        ("function", "problem"),
        [
            (lambda x, y=1: x, "default arguments"),
            (lambda *xs: xs, "variable args"),
            (lambda x, **options: x, "keyword arguments"),
            (3, "a name and then a function"),
        ],
    )
    def test_an_unclear_number_of_inputs_is_refused(self, function, problem):
        with pytest.raises(UsageError, match=problem):
            tl.Fn("Unclear", function)

    def test_a_wrong_number_of_outputs_is_refused(self):
        with pytest.raises(tl.LayerError, match="returned 2 values, but its n_out is 1"):
            tl.Fn("Pair", lambda x: (x, x))(X)


def test_repr_shows_the_tree_and_unusual_counts():
    assert repr(tl.Serial(tl.Dense(4), tl.Parallel(tl.Dup(), []), name="Model")).splitlines() == [
        "Model_in2_out3[",
        "  Dense_4",
        "  Parallel_in2_out3[",
        "    Dup_out2",
        "    Serial",
        "  ]",
        "]",
    ]
