# Two crossovers, CMA-ES and a custom baseline, compared by macro-F1:
# evometric run configs/operators.yaml --plugin configs/operators.py
data: waveform
scoring: f1_macro            # maximized by evolution, and compared on the held-out rows
scores: [balanced_accuracy]  # an additional results column
optimizer: [ga, cma]         # CMA-ES has no selection or crossover, so it runs once
crossover: [sbx, two_point]
preset: classic
diagonal: true
population_size: 20
n_generations: 20
n_references: 0
baselines: [{lmnn: {max_iter: 500}}, {svm: {C: 3}}]
output: ../results/operators
