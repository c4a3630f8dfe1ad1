"""Boosting and descent in one model, weighted by the loss on rows that neither has seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ..boosting.driver import Dataset
from ..core.checks import Seed, is_word, seed_from
from ..core.cluster import Cluster, is_dask
from ..core.progress import progress_bar
from ..core.rows import Arguments, Data, Rows
from ..files.container import Arrays, Header, checked, require
from ..files.settings import from_json, rebuilt, to_json
from ..losses import LossLike
from ..model.flat import FlatModel
from ..objective import Objective, analyse
from ..objective.indices import linked_units
from ..objective.tracing import flatten_params
from ..tables import Encoding, Inputs, TableLike, n_rows, take_rows
from ..tuning.blending import blend_weights
from ..tuning.folds import Folds, Splitter, users_folds
from ..tuning.out_of_fold import OutOfFold, free_outputs, is_biased
from .base import Classifier, Estimator, Regressor, classifier_init
from .boosting import Boosting, BoostingClassifier, BoostingRegressor
from .descent import Descent, DescentClassifier, DescentRegressor
from .tasks import Classification

MEMBER_KINDS = BoostingRegressor, BoostingClassifier, DescentRegressor, DescentClassifier
_ENOUGH_HELD_OUT = 8_000  # rows


class Blend(Estimator):
    """A weighted sum of boosting and descent models, on the raw scale.

    Args:
        loss: As for `BoostingRegressor`. It replaces each member's own.
        members: Boosting and descent estimators. By default, trees and the default network.
        cv: A scikit-learn splitter, for the folds that all members share.
        n_jobs, random_state, verbose: For the folds, and for the default members.

    Attributes:
        weights_: One for each member: at least 0, and 1 in sum.
        members_: For each member, its fitted models, which are averaged. A network that stops
            early has one for each fold; any other member is fitted once more, on all rows.
        oof_raw_, cv_loss_: The blend's out-of-fold raw predictions, and their mean loss.
        member_losses_: The same loss for each member alone.
    """

    def __init__(
        self,
        loss: LossLike = "mse",
        members: Sequence[Estimator] | None = None,
        cv: object = None,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.loss = loss
        self.members = members
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Data | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. The arguments are those of `BoostingRegressor.fit`."""
        if is_dask(X):
            raise ValueError("A blend needs all rows in one place. Call .compute() first.")
        with self._draft() as draft:
            draft._fit(Arguments(X, y, sample_weight, offset, data, groups))
        return self

    def _fit(self, table: Arguments) -> None:
        cluster, seed = Cluster(), seed_from(self.random_state)
        X, rows = self._checked(table, cluster, learns_task=True)
        inputs, has_classes = Inputs(Encoding.learn(X), X), self._task_type is Classification
        objective, geometry = analyse(
            self.task_.loss_for(self.loss, rows, cluster), rows, inputs=inputs
        )
        if geometry.is_surrogate:
            raise ValueError(
                f"The slope of the loss {objective.loss.name} is not that of its value, so the "
                "value cannot weigh the members. Fit one model, with eval_metric=."
            )
        rows, units = objective.rows, linked_units(objective) if geometry.is_coupled else None
        splitter = Splitter.of(Dataset(inputs, rows), has_classes, cluster, seed, units)
        if self.cv is not None:
            splitter = replace(splitter, given=users_folds(self.cv, table, rows, has_classes))
        if not (folds := splitter.folds()):
            raise ValueError(f"X has {len(rows)} sample(s), too few to hold any out for a blend.")
        folds = folds.enough(_ENOUGH_HELD_OUT)

        if has_classes and any(np.setdiff1d(rows.y, rows.y[fit]).size for fit, _ in folds.pairs):
            raise ValueError(
                "A class is missing from the training rows of a fold. Merge it, or pass cv."
            )
        members = self._members(objective, seed)
        with progress_bar(self.verbose, "Blending", len(members)) as bar:
            results = [(_fit_member(member, X, rows, folds), bar.update())[0] for member in members]
        self.members_ = [models for models, _ in results]
        index = np.flatnonzero(np.all([~np.isnan(raw[0]) for _, raw in results], axis=0))
        predictions = np.array([raw[:, index] for _, raw in results])

        # Each member is judged with the parameters that it learnt, and the blend from the best's.
        judges = [
            objective.take(index).with_params(flatten_params(m[0].loss_params_)[0])
            for m in self.members_
        ]
        self.member_losses_ = np.array(
            [j.reported(j.at(raw).loss) for j, raw in zip(judges, predictions, strict=True)]
        )
        judged = judges[int(np.argmin(np.nan_to_num(self.member_losses_, nan=np.inf)))]
        self.weights_ = blend_weights(judged, predictions)
        found = OutOfFold.of(np.einsum("m,mkn->kn", self.weights_, predictions), judged.params)
        free = free_outputs(objective, geometry, has_classes) & is_biased(judged, found.raw)
        found = found.calibrated(judged, geometry, free, len(judged.params) > 0)

        self.shift_ = found.shift
        self.oof_raw_, self.cv_loss_ = found.report(judged, n_rows(table.X))
        loss = replace(objective.loss, params=objective.unflatten(found.params))
        self._adopt(loss, inputs.encoding, rows.names)
        objective = objective.with_params(found.params)
        ends = objective.constant(geometry.start), np.ascontiguousarray(self._raw(X).T)
        self.train_loss_ = np.array([objective.reported(objective.at(pred).loss) for pred in ends])

    def _members(self, objective: Objective, seed: int) -> list[Estimator]:
        has_classes, members = self._task_type is Classification, self.members
        if members is None:
            trees = BoostingClassifier if has_classes else BoostingRegressor
            network = DescentClassifier if has_classes else DescentRegressor
            members = [
                trees(n_jobs=self.n_jobs, random_state=seed, verbose=False),
                network(model="mlp", random_state=seed, verbose=False),
            ]
        kinds = MEMBER_KINDS[has_classes::2]
        if not (
            isinstance(members, Sequence) and members and all(isinstance(m, kinds) for m in members)
        ):
            raise TypeError(
                f"members must be a list of {kinds[0].__name__} and {kinds[1].__name__} "
                f"estimators, not {members!r}."
            )
        return [clone(member).set_params(loss=objective.loss) for member in members]

    def _raw(self, X: TableLike) -> np.ndarray:
        pairs = zip(self.weights_, self.members_, strict=True)
        parts = (w / len(models) * model._raw(X) for w, models in pairs if w for model in models)
        return sum(parts, self.shift_)

    def _flat(self) -> FlatModel:
        flat = FlatModel(self.shift_, [])
        for weight, models in zip(self.weights_, self.members_, strict=True):
            for model in models if weight else ():
                flat = flat.plus(model._flat(), weight / len(models))
        return flat

    def _to_file(self) -> tuple[Header, Arrays]:
        header, arrays = super()._to_file()
        header["members"], header["cv_loss"] = [], to_json(self.cv_loss_)
        for i, models in enumerate(self.members_):
            files = [model._to_file() for model in models]
            header["members"].append([own_header for own_header, _ in files])
            arrays |= {
                f"{i}.{j}.{k}": v for j, (_, part) in enumerate(files) for k, v in part.items()
            }
        noted = {
            "weights": self.weights_,
            "shift": self.shift_,
            "member_losses": self.member_losses_,
        }
        return header, arrays | noted

    def _from_file(self, header: Header, arrays: Arrays) -> None:
        super()._from_file(header, arrays)
        kinds, count = {kind.__name__: kind for kind in MEMBER_KINDS}, len(header["members"])

        def restored(prefix: str, part: Header) -> Estimator:
            model = rebuilt(kinds[part["estimator"]], part["settings"])
            model._from_file(
                part, {k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)}
            )
            require(model.n_outputs_ == self.n_outputs_, "the outputs of a member")
            return model

        self.members_ = [
            [restored(f"{i}.{j}.", part) for j, part in enumerate(parts)]
            for i, parts in enumerate(header["members"])
        ]
        self.weights_, self.member_losses_ = (
            checked(arrays, k, "f", count) for k in ("weights", "member_losses")
        )
        require(self.weights_.any() and all(self.members_), "the weights of the members")
        self.shift_ = checked(arrays, "shift", "f", self.n_outputs_)
        self.oof_raw_, self.cv_loss_ = None, from_json(header["cv_loss"])
        if self.members is not None:
            self.members = [clone(models[0]) for models in self.members_]


def _fit_member(
    member: Estimator, X: TableLike, rows: Rows, folds: Folds
) -> tuple[list[Estimator], np.ndarray]:
    """Its models, and their out-of-fold raw predictions (outputs, rows) without the offset."""

    def arguments(index: np.ndarray | None = None) -> dict:
        table, part = (X, rows) if index is None else (take_rows(X, index), rows.take(index))
        y = part.y.astype(int) if isinstance(member, Classifier) else part.y
        return Arguments(table, y, part.weight, part.offset, part.data, part.groups)._asdict()

    if isinstance(member, Boosting) and is_word(member.n_estimators, "auto"):
        model = clone(member).set_params(cv=folds.pairs).fit(**arguments())
        raw = model.oof_raw_ - (0 if rows.offset is None else rows.offset)
        return [model.set_params(cv=None)], raw.reshape(len(rows), -1).T

    stops_early = (
        isinstance(member, Descent)
        and is_word(member.n_steps, "auto")
        and is_word(member.model, "mlp")
    )
    models, parts = [], []
    for number, (training, held_out) in enumerate(folds.pairs):
        model, watched = clone(member), arguments(held_out)
        if stops_early:  # networks that start apart gain more from being averaged
            model.set_params(random_state=seed_from(member.random_state) + number)
        models.append(model.fit(**arguments(training), eval_set=watched if stops_early else None))
        parts.append(model._raw(watched["X"]).T)
    unknown = OutOfFold.of(np.full((len(parts[0]), len(rows)), np.nan), np.empty(0))
    raw = unknown.updated(np.ones(len(parts[0]), bool), folds.held_out, np.hstack(parts)).raw
    return models if stops_early else [clone(member).fit(**arguments())], raw


class BlendRegressor(Regressor, Blend):
    __doc__ = Blend.__doc__


class BlendClassifier(Classifier, Blend):
    """A blend for class labels of any kind. See `BlendRegressor` for the settings."""

    __init__ = classifier_init(Blend.__init__)
