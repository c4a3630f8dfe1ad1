"""Any loss as a scikit-learn scorer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from .losses import Loss, LossLike, as_loss
from .losses.links import apply_link
from .native.arrays import aligned_copy
from .objective import Objective, Rows
from .objective.analysis import undo_reduction
from .objective.rows import refuse_rows


def make_scorer(loss: LossLike) -> "LossScorer":
    """Minus the mean loss, for `scoring=`. It works for other libraries' estimators too."""
    return LossScorer(as_loss(loss))


@dataclass(frozen=True)
class LossScorer:
    loss: Loss

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        estimator = getattr(estimator, "best_estimator_", estimator)
        while isinstance(estimator, Pipeline):
            X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1]
        raw = self._raw(estimator, X)
        if is_classifier(estimator):
            labels, y = y, pd.Index(estimator.classes_).get_indexer(np.ravel(y))
            refuse_rows(y < 0, np.ravel(labels), "y has an unknown class", "Stratify the splits.")
        raw = raw.reshape(len(raw), -1)
        loss = replace(self.loss, link="identity", n_outputs=raw.shape[1])
        pred, rows = aligned_copy(raw.T), Rows.checked(len(raw), y, sample_weight)
        objective = Objective(loss, rows)
        objective = undo_reduction(objective, pred) if objective.is_total else objective
        return -objective.at(pred).loss

    def _raw(self, estimator: Any, X: Any) -> np.ndarray:
        """Predictions on the scale that this loss takes, which may not be the estimator's."""
        link = self.loss.link
        is_own = getattr(estimator, "loss_", None)
        is_own = isinstance(is_own, Loss) and is_own.fn is self.loss.fn
        if hasattr(estimator, "predict_raw") and (is_own or estimator.link_ == link):
            return estimator.predict_raw(X)
        if not is_classifier(estimator):
            return apply_link(link, np.asarray(estimator.predict(X), float))
        scores = apply_link("softmax", estimator.predict_proba(X))
        is_single = scores.shape[1] == 2 and link != "softmax" and self.loss.n_outputs == 1
        return scores[:, 1] - scores[:, 0] if is_single else scores
