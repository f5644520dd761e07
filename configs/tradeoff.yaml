# Pareto fronts of the error against the search cost. figures/front.png shows them.
data: digits
estimator: pareto
objectives: [error, search_cost]   # or n_features, or rank
selection: [tournament, rank]
population_size: 24
n_generations: 15
seeds: 6
output: ../results/tradeoff
