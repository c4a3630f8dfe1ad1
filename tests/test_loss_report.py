import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import fgboost as fg

RNG = np.random.default_rng(0)
Y = RNG.lognormal(size=101)
LABELS = np.digitize(Y, [0.7, 2.0])
SURVIVAL = np.column_stack([Y, RNG.random(101) < 0.7])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def tube(pred, y):
    return jnp.maximum(jnp.abs(pred - y) - 0.3, 0)


def capped(pred, y):
    return jnp.minimum((pred - y) ** 2, 1.0)


def on_the_mean(pred, y):
    return pred - y * jnp.log(pred)


@pytest.mark.parametrize(
    "loss, y, is_smooth, is_convex, is_coupled",
    [
        ("mse", Y, True, True, False),
        ("mse", 1e8 * Y, True, True, False),
        ("mse", 1e9 + Y, True, True, False),
        (lambda pred, y: jnp.mean((pred - y) ** 2), Y, True, True, False),
        ("absolute", Y, False, True, False),
        ("absolute", 1e-8 * Y, False, True, False),
        ("absolute", 1e9 + Y, False, True, False),
        (tube, Y, False, True, False),
        ("huber", Y, True, True, False),
        ("huber", 1e5 * Y, True, True, False),
        ("cauchy", Y, True, False, False),
        ("cauchy", 1e5 * Y, True, False, False),
        (capped, Y, False, False, False),
        ("poisson", Y, True, True, False),
        (on_the_mean, Y, True, True, False),
        ("logistic", LABELS > 0, True, True, False),
        ("softmax", LABELS, True, True, False),
        ("gaussian", Y, True, False, False),
        ("cox", SURVIVAL, True, True, True),
        (lambda pred, y: jnp.abs(pred - jnp.roll(pred, 1) - y), Y, False, True, True),
    ],
)
def test_the_shape_of_a_loss_is_recognised(loss, y, is_smooth, is_convex, is_coupled):
    report = fg.check_loss(loss, y)
    assert (report.is_smooth, report.is_convex) == (is_smooth, is_convex)
    assert report.is_coupled == is_coupled
    text = repr(report)
    assert ("kinked" in text, "not convex" in text) == (not is_smooth, not is_convex)
    assert ("coupled" in text) == is_coupled and "gradient  agrees" in text


def test_the_start_is_the_known_minimiser():
    weight, offset = RNG.integers(3, size=101), RNG.normal(size=101)
    for report, expected in [
        (fg.check_loss("mse", Y, weight), np.average(Y, weights=weight)),
        (fg.check_loss("mse", Y, offset=offset), np.mean(Y - offset)),
        (fg.check_loss("absolute", Y), np.median(Y)),
        (fg.check_loss("poisson", Y), np.log(Y.mean())),
        (fg.check_loss("logistic", LABELS > 0), special.logit(np.mean(LABELS > 0))),
        (fg.check_loss("gaussian", Y), [Y.mean(), np.log(Y.std())]),
        (fg.check_loss(lambda f, y, k: (k * f - y) ** 2, Y, data={"k": Y}), 1.0),
    ]:
        assert_allclose(report.start, expected, rtol=1e-6)
    shares = special.softmax(fg.check_loss("softmax", LABELS).start)
    assert_allclose(shares, np.bincount(LABELS) / 101, rtol=1e-6)


def test_the_direction_and_a_free_intercept_are_reported():
    assert fg.check_loss("poisson", Y).direction == ["newton"]
    assert fg.check_loss("absolute", Y).direction == ["gradient"]
    assert "common shift" in repr(fg.check_loss("cox", SURVIVAL))
    assert "common shift" not in repr(fg.check_loss("mse", Y))


def test_a_wrong_gradient_is_caught():
    report = fg.check_loss(lambda pred, y: (pred - y) * jax.lax.stop_gradient(pred - y), Y)
    assert report.gradient_error == pytest.approx(1, rel=1e-4)  # the true slope is twice this one
    assert "DISAGREES" in repr(report)


def test_a_faulty_loss_gets_the_error_of_a_fit():
    with pytest.raises(ValueError, match="jnp"):
        fg.check_loss(lambda pred, y: np.abs(pred - y), Y)
    with pytest.raises(ValueError, match="domain"):
        fg.check_loss("poisson", -Y)


def test_the_plot_shows_one_rows_loss_and_pseudo_residual():
    report, row = fg.check_loss("huber", Y, np.full(101, 3.0)), int(Y.argmax())
    ax = report.plot(row)
    (pred, loss), (_, residual) = (own.lines[0].get_data() for own in ax.figure.axes)
    assert pred.min() < report.start < Y[row] < pred.max()
    assert_allclose(loss, special.huber(1.0, Y[row] - pred))
    assert_allclose(residual, np.clip(Y[row] - pred, -1, 1))


@pytest.mark.parametrize("loss, y", [("cox", SURVIVAL), ("gaussian", Y), (on_the_mean, Y)])
def test_the_plotted_pseudo_residual_is_the_slope_of_the_plotted_loss(loss, y):
    report, given = fg.check_loss(loss, y), plt.subplots()[1]
    assert report.plot(output=np.size(report.start) - 1, ax=given) is given
    (pred, losses), (_, residual) = (own.lines[0].get_data() for own in given.figure.axes)
    assert np.array_equal(np.isfinite(losses), np.isfinite(residual))
    assert np.nanmedian(np.abs(np.gradient(losses, pred) / residual + 1)) < 1e-2
