# The strategies on a metric learned without labels, from 1,000 pairs sampled from the training rows.
data: [wine, breast_cancer]
estimator: pairs
n_constraints: 1000
selection: [roulette, sus, tournament, rank, truncation]
output: ../results/pairs
