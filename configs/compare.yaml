# The five selection strategies, and no selection (`random`), evolving a metric from the identity.
data: waveform   # generated: three classes of noisy waves, and 19 columns of pure noise
selection: [roulette, sus, tournament, rank, truncation]
preset: islands
population_size: 16
n_generations: 30
n_references: 0
baselines: [euclidean, lmnn, random]
seeds: 10
output: ../results/compare
