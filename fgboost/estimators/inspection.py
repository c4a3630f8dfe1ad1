"""An estimator whose model is an ensemble: its predictions by round, its parts and its file."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.rows import by_row
from ..files.container import Arrays, Header, checked, require
from ..files.ensembles import ensemble_from_arrays, ensemble_to_arrays
from ..files.settings import from_json, to_json
from ..model.additive import linear_form, stump_tables
from ..model.ensemble import Ensemble
from ..model.flat import FlatModel
from ..model.importances import importances
from ..native.threads import thread_count
from ..objective import Geometry, Objective
from ..objective.survival import breslow, censoring
from ..tables import Inputs, TableLike
from .base import Estimator

_CHOSEN = ("learner_", "learning_rate_", "subsample_")
_NOTED = ("stages_", "cv_loss_", "survival_")


class EnsembleEstimator(Estimator):
    n_jobs: int | None
    ensemble_: Ensemble
    validation_loss_: np.ndarray | None
    oof_raw_: np.ndarray | None
    cv_loss_: float | None
    survival_: dict[str, np.ndarray] | None  # what `predict_survival` needs

    def staged_predict_raw(
        self, X: TableLike, *, offset: ArrayLike | None = None
    ) -> Iterator[np.ndarray]:
        """`predict_raw` after each round."""
        stages = self._ensemble.staged(Inputs(self.encoding_, X))
        return (self._with_offset(raw, offset) for raw in stages)

    def staged_predict(
        self, X: TableLike, *, offset: ArrayLike | None = None
    ) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        stages = self.staged_predict_raw(X, offset=offset)
        return map(partial(self.task_.decode, self.link_), stages)

    @property
    def init_(self) -> float | np.ndarray:
        return by_row(self._ensemble.start[None])[0]

    @property
    def n_estimators_(self) -> int:
        return len(self._ensemble.rounds)

    @property
    def encoded_coef_(self) -> np.ndarray:
        """The slopes of a linear ensemble, for the columns `encoding_.dense_names`."""
        return linear_form(self._ensemble, self.encoding_)[..., :-1]

    @property
    def intercept_(self) -> float | np.ndarray:
        """The intercept of a linear ensemble, the start value included."""
        return linear_form(self._ensemble, self.encoding_).T[-1]

    @property
    def feature_tables_(self) -> dict[Hashable, pd.DataFrame]:
        """A stump ensemble as one table per feature in use. Their sum plus `init_` is the model.

        A table has one column per output. Its index holds intervals of numbers or times, or a
        categorical feature's levels, and last NaN for a missing value.
        """
        return stump_tables(self._ensemble, self.encoding_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the drop in training loss.

        A round's drop goes to the features that its learners use: by gain for trees, and by the
        square of each standardised slope for linear learners.
        """
        return importances(self._ensemble, self.encoding_, self.train_loss_)

    @property
    def _ensemble(self) -> Ensemble:
        self._check_fitted()
        return self.ensemble_

    def _raw(self, X: TableLike) -> np.ndarray:
        return self.ensemble_.predict(Inputs(self.encoding_, X), thread_count(self.n_jobs))

    def _flat(self) -> FlatModel:
        return FlatModel.of(self.ensemble_, self.encoding_)

    def _note_survival(self, inputs: Inputs, objective: Objective, geometry: Geometry) -> None:
        rows, self.survival_ = objective.rows, None
        if (form := censoring(rows.y)) and geometry.ignores_shift and self.n_outputs_ == 1:
            self.survival_ = breslow(rows, self.ensemble_.predict(inputs, keep_bins=True)[:, 0])
        elif form:
            self.survival_ = {"censored": np.array(0.0 if form == "event" else np.inf)}

    def _to_file(self) -> tuple[Header, Arrays]:
        header, arrays = super()._to_file()
        header["chosen"] = {name: to_json(getattr(self, name)) for name in _CHOSEN + _NOTED}
        if self.validation_loss_ is not None:
            arrays["validation_loss"] = self.validation_loss_
        return header, arrays | ensemble_to_arrays(self.ensemble_)

    def _from_file(self, header: Header, arrays: Arrays) -> None:
        super()._from_file(header, arrays)
        self.ensemble_ = ensemble_from_arrays(arrays, self.n_outputs_, self.encoding_)
        require(len(self.train_loss_) == self.n_estimators_ + 1, "the array train_loss")
        self.validation_loss_ = None
        if "validation_loss" in arrays:
            self.validation_loss_ = checked(arrays, "validation_loss", "f", None)
        for name in _CHOSEN:
            setattr(self, name, from_json(header["chosen"][name]))
        for name in (
            *_NOTED,
            "oof_raw_",
        ):  # the last belongs to the training rows, and is not saved
            setattr(self, name, from_json(header["chosen"].get(name)))
