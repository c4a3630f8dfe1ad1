import jax
import matplotlib
import numpy as np
import pytest

from fgboost.tuning import plans

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def global_x64_stays_off():
    yield
    assert not jax.config.jax_enable_x64


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """A small regression problem. Sharing its shape lets tests share compiled losses."""
    X = rng.normal(size=(300, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + 0.3 * rng.normal(size=300)


@pytest.fixture
def short_trials(monkeypatch):
    """All of "auto" in a sixth of the rounds, for tests of conventions and not of accuracy."""
    for name in "_RACE_ROUNDS", "_TRIAL_ROUNDS", "_FINAL_ROUNDS":
        monkeypatch.setattr(plans, name, getattr(plans, name) // 6)
