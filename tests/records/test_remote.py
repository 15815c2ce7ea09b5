"""Run folders in an object store, for which fsspec's file system in memory stands in."""

import itertools
import json

import fsspec
import pytest

import trax_rl_ext as rl
from tests.runtime.samples import configure
from tests.trainers.catalog import VPG, have_same_weights, make_small, train
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import mirror
from trax_rl_ext.records.arrays import sha256

pytestmark = pytest.mark.integration

STORE = fsspec.filesystem("memory")


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield f"memory://bucket/{tmp_path.name}"
    assert not list(tmp_path.iterdir())


def names(url):
    return sorted(name.rpartition("/")[2] for name in STORE.ls(url, detail=False))


def test_a_remote_run_resumes_and_loads_as_a_local_one(url):
    STORE.pipe(f"{url}/checkpoints/1000/model.pt", b"mine")
    for n_epochs in (2, 2):
        resumed = train(make_small(VPG, output_dir=url), n_epochs, checkpoint_every_seconds=0)
    assert have_same_weights(resumed, train(make_small(VPG), 4))
    assert json.loads(STORE.cat(f"{url}/summary.json"))["status"] == "finished"
    assert len(STORE.cat(f"{url}/metrics.jsonl").splitlines()) == 2
    assert len(STORE.glob(f"{url}/checkpoints/*/facts.json")) == 2
    assert STORE.cat(f"{url}/checkpoints/1000/model.pt") == b"mine"
    assert sha256(rl.load_policy(url).variables) == sha256(resumed.to_policy().variables)
    rl.load_policy(url, best=True)


def test_an_upload_that_breaks_off_leaves_the_earlier_checkpoint(url, monkeypatch, caplog):
    trainer, put_file = train(make_small(VPG, output_dir=url)), STORE.put_file

    def breaking(local, remote):
        if "checkpoints/2/state.bin" in remote:
            raise ConnectionError("the line is down")
        put_file(local, remote)

    with monkeypatch.context() as patch:
        patch.setattr(STORE, "put_file", breaking)
        with pytest.raises(RunFolderError, match=f"Cannot write {url}: the line is down") as caught:
            train(trainer)
    rl.load_policy(str(caught.value).rpartition("is kept in ")[2].removesuffix("."))
    resumed = make_small(VPG, output_dir=url)
    assert resumed.current_epoch == 1
    assert "damaged" not in caplog.text
    assert have_same_weights(train(resumed), trainer)
    assert make_small(VPG, output_dir=url).current_epoch == 2


def test_a_second_writer_is_refused_once_the_first_has_saved(url):
    first, second = (make_small(VPG, output_dir=url) for _ in range(2))
    train(first)
    with pytest.raises(RunFolderError, match="Another run has saved"):
        train(second, 2)
    assert make_small(VPG, output_dir=url).current_epoch == 1


def test_seeds_go_below_a_url(url):
    configure(VPG, n_epochs=1)
    rl.workflows.train_seeds(f"{url}/", n_seeds=2)
    assert names(url) == ["seed_0", "seed_1"]
    with pytest.raises(RunFolderError, match="holds several seeds"):
        rl.workflows.train_seeds(url)


def test_an_unknown_kind_of_store_is_named():
    with pytest.raises(RunFolderError, match=r"Cannot reach nowhere://run: .*nowhere"):
        make_small(VPG, output_dir="nowhere://run")


def test_a_report_that_cannot_be_uploaded_does_not_end_the_run(url, monkeypatch, caplog):
    calls, put_file = itertools.count(), STORE.put_file

    def flaky(local, remote):
        if remote.endswith("metrics.jsonl") and next(calls) == 1:
            raise ConnectionError("the line is down")
        put_file(local, remote)

    monkeypatch.setattr(mirror, "_SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(STORE, "put_file", flaky)
    train(make_small(VPG, output_dir=url), 3, report_every=1)
    assert "the line is down" in caplog.text
    assert len(STORE.cat(f"{url}/metrics.jsonl").splitlines()) == 3
