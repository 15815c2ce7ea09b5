"""An edit of the user's code, or of a value that it uses, is a change. Nothing else is."""

import json
import sys
import textwrap

import gin
import gymnasium
import pytest

import trax_rl_ext as rl
from trax_rl_ext.records import watching
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.fingerprints import fingerprint

IMPORTS = """
import argparse, collections, dataclasses, functools, logging, time
import gin, gymnasium, jax, numpy as np, optax
import jax.numpy as jnp
import trax_rl_ext as rl
from trax_rl_ext import layers as tl
"""
WALK = """
class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    n_made, cost = 0, 3
    def __init__(self, pay=1, log=None):
        Walk.n_made += 1
        self.pay, self.place, self.log = pay, 0, [] if log is None else log
        self._build(pay)
    def _build(self, pay):
        self.walls = []
        self.walls.append(7)
    def set_pay(self, pay):
        self.pay = pay
    def _move(self, action):
        self.place += action
    def step(self, action):
        self._move(action)
        self.log.append(action)
        return self.place, self.pay - self.cost, self.place in self.walls, False, {}
    def plot(self):
        return 'red'
"""


def stored(config):
    return InForce(**json.loads(json.dumps(config.in_force._asdict())))


def config_of(value):
    return RunConfig({"PPOTrainer": {"reward_layer": value}})


def run(source, file="cell", scope=None):
    scope = {} if scope is None else scope
    exec(compile(IMPORTS + textwrap.dedent(source), file, "exec"), scope)
    return scope


def changes(source, old, new):
    assert old in source
    before = stored(config_of(run(source)["it"]))
    return config_of(run(source.replace(old, new), "moved")["it"]).in_force.changes_from(before)


def term(body, before=""):
    return f"{before}\ndef f(entropy):\n    return {body}\nit = tl.Fn('F', f)"


EDITS = {
    "operator": (term("entropy + 1"), "+", "-"),
    "field": (term("1"), "f(entropy)", "f(values)"),
    "library function": (term("jnp.sin(entropy)"), "sin", "cos"),
    "function by alias": (term("g(entropy)", "g = jax.nn.relu"), "relu", "tanh"),
    "only a library function": ("it = tl.Fn('F', np.fliplr)", "fliplr", "flipud"),
    "branch": (term("1 if entropy else 2"), "if entropy", "if not entropy"),
    "global": (term("N * entropy", "N = 3"), "3", "4"),
    "key": (term("W['a']", "W = {'a': 1}"), ": 1", ": 2"),
    "new key": (term("sum(W.values())", "W = {'a': 1}"), ": 1", ": 1, 'b': 2"),
    "key beside a counter": (
        "W = {'n': 0, 'a': 5}\ndef it(x):\n    W['n'] += 1\n    return W['a']",
        "5",
        "6",
    ),
    "set": (term("entropy in S", "S = {1, 2}"), "2", "3"),
    "array": (term("A @ entropy", "A = np.zeros(9999); A[5000] = 1"), "= 1", "= 2"),
    "array that is added to": (term("A.at[0].add(1)", "A = jnp.ones(2)"), "ones", "zeros"),
    "huge array": (term("A", "A = np.broadcast_to(np.int8(1), 2**23)"), "(1)", "(2)"),
    "key array": (term("K", "K = jax.random.key(1)"), "(1)", "(2)"),
    "long list": (term("L", "L = [(n, 1) for n in range(99)]"), "1)", "2)"),
    "closure": ("def make(n):\n    return lambda x: n * x\nit = make(2)", "(2)", "(3)"),
    "default": (term("g()", "def g(n=2): return n"), "=2", "=3"),
    "comprehension": (term("[g(x) for x in entropy]", "def g(x): return x + 1"), "+", "*"),
    "recursion": (term("g(3)", "def g(n): return n and g(n - 1)"), "- 1", "- 3"),
    "jit": (term("g(entropy)", "@jax.jit\ndef g(x): return x + 1"), "+", "-"),
    "vmap": (term("g(entropy)", "g = jax.vmap(lambda x: x + 1)"), "+", "-"),
    "custom derivative": (
        term("g(1)", "g = jax.custom_vjp(lambda x: x)\ng.defvjp(lambda x: x, lambda _, y: +y)"),
        "+y",
        "-y",
    ),
    "partial": (term("g(1)", "g = functools.partial(round, ndigits=2)"), "=2", "=3"),
    "namespace": (term("args.a", "args = argparse.Namespace(a=1)"), "=1", "=2"),
    "dataclass": (
        term("c.a", "@dataclasses.dataclass\nclass C:\n  a: int\nc = C(1)"),
        "(1)",
        "(2)",
    ),
    "named tuple": (term("c.a", "c = collections.namedtuple('C', 'a')(1)"), "(1)", "(2)"),
    "optax": ("it = optax.adam(0.1)", "0.1", "0.2"),
    "shipped term": ("it = rl.terms.QScaledCloning(2.0)", "2.0", "3.0"),
    "inside a shipped layer": ("it = tl.Serial(tl.Fn('F', lambda x: x + 1))", "+", "-"),
    "initialiser": (
        "it = tl.Dense(2, kernel_initializer=lambda s, k: jnp.ones(s))",
        "ones",
        "zeros",
    ),
    "layer": (
        "class L(tl.Layer):\n    n = 2\n    def forward(self, x): return x * self.n\nit = L()",
        "= 2",
        "= 3",
    ),
    "base class": (
        "class A:\n  def step(s): return 1\n"
        "class B(A):\n  def step(s): return super().step()\nit = B",
        "return 1",
        "return 2",
    ),
    "environment's argument": (WALK + "it = Walk(5)", "(5)", "(6)"),
    "environment's setter": (WALK + "it = Walk(); it.set_pay(5)", "(5)", "(6)"),
    "environment's step": (WALK + "it = Walk", "pay - self", "pay + self"),
    "environment's constant": (WALK + "it = lambda: Walk()", "0, 3", "0, 4"),
    "environment's walls": (WALK + "it = Walk(); it.walls = [8]", "[8]", "[9]"),
    "wrapped environment": (WALK + "it = gymnasium.Wrapper(Walk(5))", "(5)", "(6)"),
    "Gymnasium's argument": ("it = gymnasium.make('Pendulum-v1', g=3)", "=3", "=4"),
    "Gymnasium's attribute": (
        "it = gymnasium.make('CartPole-v1'); it.unwrapped.gravity = 3",
        "= 3",
        "= 4",
    ),
    "task": ("it = rl.RLTask('CartPole-v1', max_steps=3)", "=3", "=4"),
}
NO_EDITS = {
    "comment": (term("entropy"), "    return", "    '''Says.'''\n\n    # Why.\n    return"),
    "layout": (term("jnp.add(entropy, 1)"), "(entropy, 1)", "(\nentropy,\n1,\n)"),
    "local": ("def it(x):\n    y = x\n    return y", "y", "z"),
    "import in another cell": (
        term("g.sin(entropy)", "g = jnp"),
        "g = jnp",
        "import jax.numpy as g",
    ),
    "1 and 1.0": (term("N", "N = 1"), "1", "1.0"),
    "unused global": (term("N", "N, M = 1, 2"), "2", "3"),
    "budget in a dictionary": (term("C['a'] + C.get('b')", "C = {'a': 1, 'n': 2}"), "2", "3"),
    "budget in a namespace": (term("args.a", "args = argparse.Namespace(a=1, n=2)"), "2", "3"),
    "budget in a dataclass": (
        term("c.a", "@dataclasses.dataclass\nclass C:\n  a: int = 1\n  n: int = 2\nc = C()"),
        "2",
        "3",
    ),
    "moved data": (term("open(P)", "P = '/one/data.npy'"), "one", "other"),
    "clock": (term("time.time() - T", "T = time.time() - 1"), "- 1", "- 2"),
    "object that raises": (
        term("P.x", "class Proxy(dict):\n  def items(self): 1 / 0\nP = Proxy(a=1)"),
        "=1",
        "=2",
    ),
    "logger": (term("log.info('x')", "log = logging.getLogger('a')"), "'a'", "'b'"),
    "method that nothing calls": (WALK + "it = Walk()", "red", "blue"),
    "played environment": (WALK + "it = Walk()", "it = Walk()", "it = Walk(); it.step(1); Walk()"),
    "played Gymnasium environment": (
        "it = gymnasium.make('CartPole-v1') #",
        "#",
        "; it.reset(); it.step(0); it.spec",
    ),
    "log as an argument": (WALK + "it = functools.partial(Walk, log=[5])", "[5]", "[5, 6]"),
    "global counter": ("N = 0\ndef it():\n    global N\n    N += 1", "= 0", "= 5"),
    "closure's counter": (
        "def make(n):\n  def f():\n    nonlocal n\n    n += 1\n  return f\nit = make(0)",
        "(0)",
        "(5)",
    ),
    "function's counter": ("def it():\n    it.n += 1\nit.n = 0", "= 0", "= 5"),
    "list": (term("LOG.append(entropy)", "LOG = []"), "[]", "[1.5]"),
    "lists by key": (term("LOG['a'].append(1)", "LOG = {'a': []}"), "[]", "[1.5]"),
    "cache": ("C = {}\ndef it(x):\n    C[x] = 1", "{}", "{2: 1}"),
    "visits": ("V = np.zeros(2)\ndef it(x):\n    V[x] += 1", "zeros", "ones"),
    "generator": (term("R.normal()", "R = np.random.default_rng() #"), "#", "; R.normal()"),
}


@pytest.mark.parametrize(("source", "old", "new"), EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed_and_a_rerun_is_not(source, old, new):
    assert changes(source, old, old) == []
    assert len(changes(source, old, new)) == 1


@pytest.mark.parametrize(("source", "old", "new"), NO_EDITS.values(), ids=NO_EDITS)
def test_what_decides_nothing_is_no_change(source, old, new):
    assert changes(source, old, new) == []


def test_the_message_names_the_part():
    source = term("g(entropy)", "N = 3\ndef g(x): return N + x")
    assert changes(source, "3", "4") == ["PPOTrainer.reward_layer: g > N was 3, and is 4"]
    assert changes(source, "+", "-") == ["PPOTrainer.reward_layer: g has been edited"]


def test_what_changes_during_training_is_state_but_not_what_changes_before():
    source = "LOG, N = [], 1\ndef note(log): log.append(N)\ndef it(): note(LOG)"
    scope = run(source)
    config = config_of(scope["it"])
    scope["N"] = 2
    config.text({})
    scope["it"]()
    (change,) = config_of(scope["it"]).in_force.changes_from(stored(config))
    assert change.endswith(": note > N was 1, and is 2")
    scope["N"] = 1
    assert config_of(scope["it"]).text({}) == config.text({}), "A report would tell them apart."


@pytest.mark.parametrize("use", ["import helper\ndef it():", "def it():\n    import helper"])
def test_the_users_other_modules_count_wherever_they_are(use, tmp_path, monkeypatch):
    found = []
    for index, text in enumerate(["x + 1", "x + 1  # One.", "x - 1"]):
        (folder := tmp_path / str(index)).mkdir()
        (folder / "helper.py").write_text(f"def g(x): return {text}")
        monkeypatch.syspath_prepend(folder)
        function = run(f"{use}\n    return helper.g(1)")["it"]
        if index == 1:
            function()
        found.append(stored(config_of(function)))
        sys.modules.pop("helper", None)
    assert [len(x.changes_from(found[0])) for x in found] == [0, 0, 1]


def test_code_that_gin_or_an_id_names_counts(monkeypatch):
    monkeypatch.setattr(gymnasium.envs.registration, "registry", registry := {})
    monkeypatch.setattr(gymnasium, "registry", registry)
    source = WALK + textwrap.dedent("""
        gymnasium.registry.clear()
        gymnasium.register('Walk-v0', Walk, kwargs={'pay': 8})
        gin.clear_config(clear_constants=True)
        gin.constant('FINGERPRINTED', 5)
        @gin.configurable
        def Fingerprinted(n=0):
            return tl.Fn('F', lambda entropy: n ** entropy)
        gin.parse_config('Fingerprinted.n = %FINGERPRINTED')
    """)

    def in_force(text):
        made = run(text, scope={"__name__": "notebook"})["Fingerprinted"]
        return stored(RunConfig({"PPOTrainer": {"reward_layer": made}, rl.RLTask: {"env": "Walk"}}))

    constants = gin.config._CONSTANTS
    monkeypatch.setattr(gin.config, "_CONSTANTS", constants.copy())
    first = in_force(source)
    assert in_force(source).changes_from(first) == []
    for old, new, key in [
        ("n **", "n *", "PPOTrainer.reward_layer"),
        ("', 5)", "', 6)", "Fingerprinted.n"),
        ("'pay': 8", "'pay': 9", "RLTask.env"),
        ("pay - self", "pay + self", "RLTask.env"),
    ]:
        (change,) = in_force(source.replace(old, new)).changes_from(first)
        assert change.startswith(f"{key}: ")


def test_format_1_and_another_python_are_compared_as_far_as_they_can_be():
    source = term("N * entropy + 0.5", "N = 3")
    first = stored(config_of(run(source)["it"]))
    of_format_1 = InForce({"PPOTrainer.reward_layer": "F[0.5]"}, [])

    def n_changes(old, new, before):
        return len(config_of(run(source.replace(old, new))["it"]).in_force.changes_from(before))

    for before, expected in [(of_format_1, [0, 0, 1]), (first._replace(python="3.0"), [0, 1, 1])]:
        edits = [("+", "-"), ("3", "4"), ("0.5", "0.6")]
        assert [n_changes(*edit, before) for edit in edits] == expected


def test_a_version_leaves_out_seeds_but_no_function_that_is_named_after_them():
    def version(seed, sign):
        scope = run(f"""
            SEED = {seed}
            def seeded_noise(x): return x {sign} SEED
            term = tl.Fn("Term", lambda rewards: seeded_noise(rewards))
        """)
        return watching.version(fingerprint(scope["term"]))

    assert version(1, "+") == version(2, "+") != version(1, "-")
