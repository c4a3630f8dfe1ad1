"""What all estimators do alike, whether they boost or descend."""

import copy
import inspect
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np
import pandas as pd
from joblib import wrap_non_picklable_objects
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from ..core.checks import is_word
from ..core.cluster import Cluster, is_dask
from ..core.rows import Arguments, Data, Levels, Rows, by_row, numbers
from ..export.to_jax import as_function
from ..export.views import shared_encoding
from ..files.container import Arrays, Header, checked, require, write
from ..files.settings import (
    NotSaved,
    classes_from_json,
    classes_to_json,
    from_json,
    params_to_json,
    settings_to_json,
    to_json,
)
from ..losses import Loss, LossLike, as_loss
from ..losses.links import Link
from ..model.contributions import contributions
from ..model.flat import FlatModel
from ..native.threads import thread_count
from ..objective.explained import explained_share, is_centre
from ..objective.indices import with_indices
from ..objective.objective import check_offset
from ..objective.signature import parameters
from ..objective.tracing import flatten_params
from ..tables import Encoding, TableLike, drop_weightless, n_rows
from .tasks import Classification, Task

if TYPE_CHECKING:
    import onnx

Finish = Callable[[np.ndarray], np.ndarray]
_MAY_HOLD_FUNCTIONS = (
    *("loss", "optimizer", "learning_rate", "model", "direction", "step", "eval_metric"),
    *("params_optimizer", "stages_"),
    *("loss_", "learning_rate_", "_apply"),
)


class _ByValue(dict):
    """Pickles the code of the functions in it, for those that have no importable name."""

    def __reduce__(self) -> tuple:
        return wrap_non_picklable_objects(dict(self), keep_wrapper=False).__reduce__()

    def __deepcopy__(self, memo: dict) -> dict:
        return copy.deepcopy(dict(self), memo)


class Estimator(BaseEstimator):
    """Subclasses supply `fit`, the raw predictions, and their part of a model file."""

    _task_type: ClassVar[type[Task]] = Task
    loss: LossLike
    task_: Task
    encoding_: Encoding
    link_: Link
    loss_: Loss
    n_outputs_: int
    train_loss_: np.ndarray
    per_row_names_: tuple[str, ...]  # which of offset, groups and the keys of data fit got
    data_levels_: Levels
    _is_centre: bool  # as a file says

    def predict_raw(self, X: TableLike, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Predictions as the loss sees them, before the inverse link."""
        return self._predict(X, offset, np.asarray)

    def predict(self, X: TableLike, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Predictions on the scale of the target; for a classifier, labels."""
        self._check_fitted()
        return self._predict(X, offset, partial(self.task_.decode, self.link_))

    def predict_contributions(self, X: TableLike, *, offset: ArrayLike | None = None) -> np.ndarray:
        """SHAP values: each column's share in `predict_raw`, and last the base value.

        The shape is (rows, columns + 1), with a third axis for several outputs. An offset counts
        toward the base value.
        """
        self._check_fitted()
        if is_dask(X):
            raise ValueError("Contributions need rows in one place. Call .compute() on some first.")
        n_threads = thread_count(getattr(self, "n_jobs", None))
        found = contributions(self._flat(), X, self.n_features_in_, n_threads)
        found[:, -1] = self._with_offset(found[:, -1], offset).reshape(len(found), self.n_outputs_)
        return found[..., 0] if self.n_outputs_ == 1 else found

    def encode(self, X: TableLike) -> np.ndarray:
        """The float64 array that `to_jax` takes, with one column for each of X's."""
        self._check_fitted()
        return shared_encoding(self._flat(), self.encoding_).numbers(X)

    def to_jax(self) -> Callable[..., jax.Array]:
        """`predict_raw` as a pure function of `encode(X)`, for `jit`, `vmap` and `grad`."""
        self._check_fitted()
        encoding = shared_encoding(model := self._flat(), self.encoding_)
        return as_function(model, encoding, "offset" in self.per_row_names_)

    def to_onnx(self) -> "onnx.ModelProto":
        """A graph whose first output is `predict`. A classifier's second is `predict_proba`."""
        self._check_fitted()
        try:
            from ..export.to_onnx import as_graph
        except ModuleNotFoundError as error:
            raise ImportError("to_onnx needs the onnx package: pip install onnx") from error
        encoding = shared_encoding(model := self._flat(), self.encoding_)
        labels = getattr(self.task_, "classes", None), getattr(self.task_, "thresholds", None)
        return as_graph(model, encoding, self.link_, *labels, "offset" in self.per_row_names_)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to a file that `fgboost.load` opens. It holds no code."""
        self._check_fitted()
        write(path, *self._to_file())

    @property
    def loss_params_(self) -> object:
        """The loss's own parameters, as learnt; None if it has none."""
        self._check_fitted()
        return self.loss_.params

    @property
    def n_features_in_(self) -> int:
        self._check_fitted()
        return self.encoding_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        self._check_fitted()
        names = self.encoding_.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists after fitting on named columns.")
        return np.array(names, object)

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's slopes, for the columns `encoding_.dense_names`.

        Without column names, scikit-learn pairs them with the input by position. So they then
        exist only if each input column has one; `encoded_coef_` always has them.
        """
        slopes = self.encoded_coef_
        if self.encoding_.names is None and slopes.shape[-1] != self.n_features_in_:
            raise AttributeError(
                "The encoding has more columns than X, as for missing values. See encoded_coef_."
            )
        return slopes

    def _raw(self, X: TableLike) -> np.ndarray:
        """Shape (rows, outputs)."""
        raise NotImplementedError

    def _flat(self) -> FlatModel:
        raise NotImplementedError

    def _predict(self, X: TableLike, offset: ArrayLike | None, finish: Finish) -> np.ndarray:
        self._check_fitted()
        if not is_dask(X):
            return finish(self._with_offset(self._raw(X), offset))
        from ..distributed import predict_lazily

        model = copy.copy(self)  # a later fit must not change these predictions
        model.n_jobs = getattr(self, "n_jobs", None) or 1  # Dask supplies the threads
        return predict_lazily(partial(model._predict_partition, finish), X, offset)

    def _predict_partition(
        self, finish: Finish, X: TableLike, offset: ArrayLike | None
    ) -> np.ndarray:
        raw = self._raw(X) if n_rows(X) else np.empty((0, self.n_outputs_))
        return finish(self._with_offset(raw, offset))

    def _with_offset(self, raw: np.ndarray, offset: ArrayLike | None) -> np.ndarray:
        if offset is None and "offset" in self.per_row_names_ and len(raw):
            raise ValueError(
                "This model was fitted with an offset, so its predictions need one too. Pass "
                "offset= for these rows, or offset=0 for the model's own part alone."
            )
        if offset is None or (np.ndim(offset) == 0 and np.isfinite(offset)):
            return by_row(raw) if offset is None else by_row(raw) + np.asarray(offset, float)
        offset = numbers("offset", offset, len(raw))
        check_offset(offset, raw.shape[1])
        return by_row(raw) + offset

    def _checked(
        self, arguments: Arguments, cluster: Cluster, learns_task: bool = False
    ) -> tuple[TableLike, Rows]:
        """The arguments of `fit`, without the rows of weight zero."""
        X, y = arguments.X, arguments.y
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        if learns_task and not cluster.sum(n_rows(X)):
            raise ValueError("X has 0 sample(s). Pass at least one row.")
        if learns_task:
            self.task_, self.data_levels_ = self._task_type.learn(y, cluster), {}
        self.data_levels_ = levels = dict(self.data_levels_)
        target = self.task_.target(y)
        rows = Rows.checked(n_rows(X), target, *arguments[2:], levels=levels, cluster=cluster)
        if rows.data and not is_word(self.loss, "auto"):
            rows = with_indices(as_loss(self.loss), rows)
        return drop_weightless(X, self._weighted(rows, cluster, learns_task), cluster)

    def _weighted(self, rows: Rows, cluster: Cluster, is_training: bool) -> Rows:
        return rows

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy to fit, whose results are taken over only if all goes well."""
        draft = copy.copy(self)
        yield draft
        self.__dict__.update(vars(draft))

    def _adopt(self, loss: Loss, encoding: Encoding, per_row_names: Iterable[str]) -> None:
        self.loss_, self.link_, self.n_outputs_ = loss, loss.link, loss.n_outputs
        self.encoding_, self.per_row_names_ = encoding, tuple(per_row_names)
        self.task_ = self.task_.fitted(loss)

    def _to_file(self) -> tuple[Header, Arrays]:
        kind = next(kind for kind in type(self).mro() if kind.__module__.startswith(__package__))
        header = {
            "estimator": kind.__name__,
            "settings": settings_to_json(self, kind),
            "loss": to_json(self.loss_),
            "loss_params": params_to_json(self.loss_.params),
            "link": self.link_,
            "n_outputs": int(self.n_outputs_),
            "encoding": self.encoding_.to_state(),
            "per_row": self.per_row_names_,
            "levels": {name: list(map(str, known)) for name, known in self.data_levels_.items()},
        }
        if self._task_type is Task:  # so that `score` means the same without the function
            toy = Rows(np.linspace(0.1, 0.9, 8 * self.n_outputs_).reshape(8, -1).squeeze())
            header["is_centre"] = (
                self._is_centre if is_lost(self.loss_) else is_centre(self.loss_, toy)
            )
        if isinstance(self.task_, Classification):
            header["classes"] = classes_to_json(self.task_.classes)
        return header, {"train_loss": self.train_loss_}

    def _from_file(self, header: Header, arrays: Arrays) -> None:
        loss = as_loss(from_json(header["loss"]))
        params = from_json(header.get("loss_params"))
        loss = replace(loss, link=header["link"], n_outputs=header["n_outputs"], params=params)
        self.task_, self.train_loss_ = Task(), checked(arrays, "train_loss", "f", None)
        require(len(self.train_loss_) > 0, "the array train_loss")
        if self._task_type is Classification:
            self.task_ = Classification(classes := classes_from_json(header["classes"]))
            n_scores = (
                len(flatten_params(params)[0]) + 1 if loss.link == "cumulative" else loss.n_outputs
            )
            require(classes.shape == (max(2, n_scores),), "the number of classes")
        self._adopt(
            loss, Encoding.from_state(header["encoding"]), map(str, header.get("per_row", ()))
        )
        self._is_centre = bool(header.get("is_centre", True))
        self.data_levels_ = {k: pd.Index(known) for k, known in header.get("levels", {}).items()}

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __getstate__(self) -> dict[str, object]:
        """Plain pickle refuses lambdas, and the closures that make up optax's optimisers."""
        state = dict(super().__getstate__())
        nameless = [name for name in _MAY_HOLD_FUNCTIONS if not _pickles(state.get(name))]
        by_value = _ByValue({name: state.pop(name) for name in nameless})
        return state | {"_by_value": by_value} if by_value else state

    def __setstate__(self, state: dict) -> None:
        by_value = state.pop("_by_value", {})
        super().__setstate__(state | by_value)

    def __sklearn_is_fitted__(self) -> bool:
        return "encoding_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.multi_output = self._task_type is Task
        return tags


class Regressor(RegressorMixin, Estimator):
    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Data | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """R² if the model predicts a centre of y; otherwise the share of its loss that it explains.

        Either is 0 for the best constant on these rows, and at most 1.
        """
        raw, levels = self.predict_raw(X, offset=offset), dict(self.data_levels_)
        rows = Rows.checked(len(raw), y, sample_weight, None, data, groups, levels=levels)
        loss = as_loss(self.loss) if is_lost(self.loss_) else self.loss_
        loss = replace(loss, link=self.link_, n_outputs=self.n_outputs_, params=self.loss_params_)
        if raw.shape == rows.y.shape and (
            self._is_centre if is_lost(loss) else is_centre(loss, rows)
        ):
            known = np.isfinite(rows.y).reshape(len(rows), -1).all(axis=1)
            pred = self.task_.decode(self.link_, raw)
            weight = None if rows.weight is None else rows.weight[known]
            return float(r2_score(rows.y[known], pred[known], sample_weight=weight))
        require_per_row(self, loss, rows)
        return explained_share(loss, rows, raw, self.predict_raw(X, offset=0))


class Classifier(ClassifierMixin, Estimator):
    _task_type = Classification
    task_: Classification
    class_weight: Mapping | str | None = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the numbers that the loss gets."""
        self._check_fitted()
        return self.task_.classes

    def predict_proba(self, X: TableLike, *, offset: ArrayLike | None = None) -> np.ndarray:
        """One probability per class, in the order of `classes_`."""
        self._check_fitted()
        return self._predict(X, offset, self.task_.probabilities)

    def decision_function(self, X: TableLike, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Raw scores: one per class, or for two classes the second one's lead."""
        self._check_fitted()
        return self._predict(X, offset, self.task_.scores)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """The share of rows whose label is predicted."""
        return float(accuracy_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))

    def _weighted(self, rows: Rows, cluster: Cluster, is_training: bool) -> Rows:
        if rows.weight is None and self.class_weight is None:
            return rows
        classes, codes = self.task_.classes, rows.y.astype(np.int64)
        totals = cluster.sum(np.bincount(codes, rows.weight, len(classes)))
        if is_training or "class_weight_" not in vars(self):
            self.class_weight_ = self.task_.weights(self.class_weight, totals)
        if is_training and np.count_nonzero(totals * self.class_weight_) == 1:
            raise ValueError(
                f"The weights leave only one class ({classes[totals * self.class_weight_ > 0]}). "
                "A classifier needs two: give rows of another class a positive weight."
            )
        if self.class_weight is None:
            return rows
        weight = self.class_weight_[codes] * (1 if rows.weight is None else rows.weight)
        return replace(rows, weight=weight, weights_are_counts=False)


def classifier_init(init: Callable[..., None]) -> Callable[..., None]:
    """A regressor's `__init__`, with `loss="auto"` and with `class_weight`."""
    this, loss, *others = inspect.signature(init).parameters.values()
    extra = inspect.Parameter("class_weight", inspect.Parameter.KEYWORD_ONLY, default=None)

    def __init__(
        self: Classifier,
        loss: LossLike = "auto",
        *args: object,
        class_weight: Mapping | str | None = None,
        **settings: object,
    ) -> None:
        init(self, loss, *args, **settings)
        self.class_weight = class_weight

    # scikit-learn reads an estimator's settings off this signature.
    vars(__init__)["__signature__"] = inspect.Signature(
        [this, loss.replace(default="auto"), *others, extra]
    )
    return __init__


def is_lost(loss: Loss) -> bool:
    return isinstance(loss.fn, NotSaved)


def require_per_row(model: BaseEstimator, loss: Loss, rows: Rows) -> None:
    """A loss with a default for one of its arrays would quietly measure something else."""
    wanted = set(getattr(model, "per_row_names_", ())) & set(parameters(loss))
    if missing := sorted(wanted - set(rows.names)):
        raise ValueError(
            f"The model was fitted with {', '.join(missing)}, which the loss needs here too. Pass "
            "data= or groups=; in a search, by metadata routing and set_score_request."
        )


def _pickles(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True
