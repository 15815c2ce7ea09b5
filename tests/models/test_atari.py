"""The bodies for Atari's frames take either order of axes, and say which one they need."""

import subprocess
import sys

import numpy as np
import pytest

from trax_rl_ext import models, shapes
from trax_rl_ext.errors import UsageError

FRAMES = np.random.default_rng(0).integers(256, size=(2, 1, 4, 36, 40), dtype=np.uint8)


@pytest.mark.parametrize("body", [models.AtariCnn, models.AtariCnnBody])
def test_channels_that_come_first_give_the_same_features(body):
    def made(frames, **options):
        sizes = (3, 3) if body is models.AtariCnn else (3, 3, 3)
        model = body(1, sizes, 16, **options)
        model.init(shapes.signature(frames))
        return model

    moved = np.moveaxis(FRAMES, 2, -1)
    last, first = made(moved), made(FRAMES, channels_first=True)
    first.weights = [(), *last.weights]
    assert last(moved).any()
    np.testing.assert_allclose(first(FRAMES), last(moved), atol=1e-6)


def test_channels_that_come_first_unannounced_are_refused_with_the_setting():
    with pytest.raises(UsageError, match=r"(?s)larger than the image \(4, 36\).*channels_first"):
        models.AtariCnnBody(1).init(shapes.signature(FRAMES))


@pytest.mark.integration
def test_the_command_ends_without_the_emulators_report_of_leaks():
    command = [sys.executable, "-m", "trax_rl_command", "check", "--config_file=ppo_pong"]
    assert (
        "leaked" not in subprocess.run(command, capture_output=True, check=True, text=True).stderr
    )
