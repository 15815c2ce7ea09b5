"""Runs Trax's own unit tests against `compat.install()`, and prints each one that fails.

    python -m benchmarks.trax_tests

They come from Trax's 1.4.1 wheel, which pip downloads. Nothing else in the wheel is unpacked.
"""

import importlib.util
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

import trax_rl_ext as rl

FILES = {
    "layers": "base combinators core metrics activation_fns normalization convolution rnn",
    "models": "rl",
    "rl": "advantages distributions actor_critic actor_critic_joint",
}


def load(folder: Path) -> list[unittest.TestCase]:
    """Returns the tests, apart from those of the TensorFlow back end."""
    download = "pip download --quiet --no-deps trax==1.4.1 --dest"
    subprocess.run([sys.executable, "-m", *download.split(), folder], check=True)
    (wheel,) = folder.glob("trax-*.whl")
    tests: list[unittest.TestCase] = []
    for package, names in FILES.items():
        for name in names.split():
            with zipfile.ZipFile(wheel) as archive:
                path = archive.extract(f"trax/{package}/{name}_test.py", folder)
            spec = importlib.util.spec_from_file_location(f"{package}_{name}", path)
            assert spec is not None
            assert spec.loader is not None
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            for suite in unittest.defaultTestLoader.loadTestsFromModule(module):
                tests += suite  # type: ignore[arg-type]
    return [test for test in tests if not test.id().endswith(("_tf32", "_tf64"))]


def main() -> None:
    """Prints the failures, and how many pass."""
    rl.compat.install()
    with tempfile.TemporaryDirectory() as folder:
        tests = load(Path(folder))
        result = unittest.TestSuite(tests).run(unittest.TestResult())
    failures = [*result.failures, *result.errors]
    for test, trace in failures:
        cause = next(x for x in reversed(trace.splitlines()) if "Error" in x and x[0] != " ")
        print(f"{test.id()}\n    {cause[:200]}")
    print(f"{result.testsRun - len(failures)} of {result.testsRun} pass.")


if __name__ == "__main__":
    main()
