"""Base classes that convert a fitted model's votes to scikit-learn predictions."""

from typing import Any, Protocol

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from evometric.arrays import Array
from evometric.estimators.base import Estimator
from evometric.estimators.batch_predictor import BatchPredictor
from evometric.estimators.docstrings import expand_docstring


class Model(Protocol):
    def compute_outputs(self, X: Array) -> Array:
        """Return a column for each class, in order of first appearance, or one for regression."""


class KNNPredictor(Estimator):
    model_: Model

    def get_batch_predictor(self) -> BatchPredictor:
        """Return the fitted model's predictor, which does not validate its rows."""
        if not hasattr(self, "model_"):  # Checked first, because `check_is_fitted` is slow.
            check_is_fitted(self, "model_")
        return BatchPredictor(self.model_, getattr(self, "labels_", None), self.n_jobs)


class KNNClassifier(ClassifierMixin, KNNPredictor):
    labels_: Array  # Class labels, in the order of the model's output columns.

    @property
    def classes_(self) -> Array:
        return np.sort(self.labels_)

    @expand_docstring
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        return self.get_batch_predictor().predict_probabilities(self._validate_rows(X))

    @expand_docstring
    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        $X

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Class labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])
