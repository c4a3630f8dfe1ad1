"""Naming, checking and compiling losses."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fgboost as fg


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(fg.losses.registry, "_REGISTRY", dict(fg.losses.registry._REGISTRY))


def start(loss, y):
    return (
        fg.BoostingRegressor(loss, n_estimators=0).fit(np.zeros((len(y), 1)), y).predict([[0]])[0]
    )


def test_a_name_can_be_registered_again_unless_it_is_built_in():
    for under in (1.0, 3.0):

        @fg.register_loss
        def stockout(pred, y, *, under=under):
            return jnp.maximum(under * (y - pred), pred - y)

    assert start("stockout", np.arange(101)) == pytest.approx(75)
    assert start(fg.get_loss("stockout", under=9.0), np.arange(101)) == pytest.approx(90)
    with pytest.raises(ValueError, match="built-in"):
        fg.register_loss(stockout, name="mse")
    with pytest.raises(TypeError, match="Its parameters: under"):
        fg.get_loss("stockout", over=1)


def test_a_registered_function_keeps_its_link_through_partial():
    assert start(partial(fg.losses.tweedie, power=1.2), [1, 2, 6]) == pytest.approx(3)
    assert_allclose(start(partial(fg.losses.quantile, q=[0.25, 0.75]), np.arange(101)), [25, 75])


@pytest.mark.parametrize(
    ("name", "params"),
    [("quantile", {"q": 90}), ("huber", {"delta": 0}), ("tweedie", {"power": 2})],
)
def test_a_bad_parameter_is_named(name, params):
    with pytest.raises(ValueError, match=f"needs {next(iter(params))}"):
        start(fg.get_loss(name, **params), [1, 2, 3])


def test_pseudo_residuals_keep_float64_digits():
    assert fg.pseudo_residuals("mse", [1e9], [1e9 + 0.25]) == [0.25]
    assert_allclose(fg.pseudo_residuals("absolute", [1, 2, 3], [2, 2, 2]), [1, 0, -1])


def test_a_second_fit_compiles_nothing(table, caplog):
    def make():
        return fg.BoostingRegressor(
            partial(lambda pred, y, c: jax.nn.softplus(c * (pred - y)) - pred, c=3.25),
            n_estimators=3,
        )

    with jax.log_compiles():
        make().fit(*table)
        assert "Compiling" in caplog.text
        caplog.clear()
        clone(make()).fit(*table)
    assert "Compiling" not in caplog.text


def test_a_changed_variable_is_never_served_stale_code():
    settings = {}

    @jax.custom_jvp
    def size(r):
        return jnp.abs(r)

    size.defjvps(lambda dr, _, r: dr * settings["slope"] * jnp.sign(r))

    def loss(pred, y):
        return size(pred - y - settings["shift"]) + settings["array"] * pred

    for settings["slope"], settings["shift"], settings["array"], expected in [
        (1.0, 0.0, np.zeros(2), -1),
        (2.0, 0.0, np.zeros(2), -2),
        (2.0, 9.0, np.zeros(2), 2),
        (2.0, 9.0, np.ones(2), 1),
    ]:
        size.defjvps(lambda dr, _, r: dr * settings["slope"] * jnp.sign(r))
        assert_allclose(fg.pseudo_residuals(loss, [5, 5], [1, 1]), expected)


def test_only_a_truly_quadratic_loss_takes_the_shortcut(table):
    def is_quadratic(loss):
        return fg.check_loss(loss, table[1]).geometry.is_quadratic

    assert is_quadratic(lambda pred, y: jnp.where(y > 0, 2, 1) * jnp.square(pred - y) / 3 + pred)
    assert not is_quadratic(fg.get_loss("huber", delta=1e6))
    assert not is_quadratic(lambda pred, y: (pred - y) ** 2 + jnp.abs(pred - y))
