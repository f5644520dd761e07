"""The public scikit-learn estimators, and the validation of their parameters and input.

`evometric` exports `EvoMetric`, `ParetoMetric`, `PairMetric`, `TripletMetric`, `LMNN`,
`MultiMetricLMNN`, `EvoKNNClassifier`, `EvoKNNRegressor`, `IDistanceIndex`, `TableEncoder`,
`TableModel`, `loo_error` and `retrieval_scores` from this package.
"""

__all__: list[str] = []
