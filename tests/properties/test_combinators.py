"""Random trees of combinators, against an interpreter that works on a plain list."""

from hypothesis import given
from hypothesis import strategies as st

from trax_rl_ext import layers as tl

LEAVES = st.one_of(
    st.tuples(st.just("function"), st.integers(1, 3), st.integers(1, 3), st.integers(0, 99)),
    st.tuples(st.just("select"), st.lists(st.integers(0, 3), min_size=1, max_size=3)),
    st.sampled_from([("dup",), ("drop",), ("swap",)]),
)


def combined(trees):
    return st.one_of(
        st.tuples(st.just("serial"), st.lists(trees, max_size=3)),
        st.tuples(st.sampled_from(["parallel", "branch"]), st.lists(trees, min_size=2, max_size=3)),
    )


def results(n_out, name, inputs):
    """Items are texts that spell out where they came from."""
    return [f"{name}.{index}({','.join(inputs)})" for index in range(n_out)]


def build(tree):
    match tree:
        case ("function", n_in, n_out, name):

            def forward(inputs):
                return tuple(results(n_out, name, [inputs] if n_in == 1 else inputs))

            return tl.PureLayer(forward, n_in, n_out)
        case ("select", indices):
            return tl.Select(indices)
        case (kind, parts):
            return getattr(tl, kind.title())(*map(build, parts))
    return getattr(tl, tree[0].title())()


def interpret(tree, stack):
    """Returns (how many items of the stack it takes, the items that it leaves in their place)."""
    match tree:
        case ("function", n_in, n_out, name):
            return n_in, results(n_out, name, stack[:n_in])
        case ("select", indices):
            return max(indices) + 1, [stack[index] for index in indices]
        case ("dup",):
            return 1, [stack[0], stack[0]]
        case ("drop",):
            return 1, []
        case ("swap",):
            return 2, [stack[1], stack[0]]
        case ("serial", []):
            return 1, stack[:1]
    kind, parts = tree
    n_taken, left = 0, []
    for part in parts:
        seen = {"serial": left + stack[n_taken:], "parallel": stack[n_taken:], "branch": stack}
        n, outputs = interpret(part, seen[kind])
        if kind == "serial":
            n_taken, left = n_taken + max(0, n - len(left)), outputs + left[n:]
        else:
            n_taken, left = n_taken + n if kind == "parallel" else max(n_taken, n), left + outputs
    return n_taken, left


@given(st.recursive(LEAVES, combined, max_leaves=12))
def test_a_tree_does_to_the_stack_what_the_interpreter_does(tree):
    stack = [f"x{index}" for index in range(200)]
    n_taken, left = interpret(tree, stack)
    layer = build(tree)
    assert (layer.n_in, layer.n_out) == (n_taken, len(left))
    assert list(tl.Serial(layer)(tuple(stack))) == left + stack[n_taken:]
