# A numeric target: errors are mean squared errors.
data: diabetes
estimator: committee   # EvoKNNRegressor here; omit for a single metric
seeds: 5
output: ../results/regression
