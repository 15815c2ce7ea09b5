import pytest

from tests.runtime.conftest import _separate_unless_chosen, kind  # noqa: F401


@pytest.fixture(autouse=True)
def _work_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
