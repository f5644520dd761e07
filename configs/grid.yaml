# A grid: each list is swept. `evometric compare configs/grid.yaml --dry-run` counts the runs.
data: [wine, breast_cancer]
selection: [{tournament: {size: 2}}, {tournament: {size: 8}}]
preset: [classic, guided]
n_generations: 10
folds: 3          # cross-validation, instead of one hold-out split per seed
seeds: 3
control: true     # repeat with shuffled labels, which must give the chance error
output: ../results/grid
