# A custom selector: evometric compare configs/plugin.yaml --plugin configs/boltzmann.py
data: breast_cancer
selection: [tournament, {boltzmann: {temperature: 0.5}}]
preset: classic
population_size: 30
n_generations: 30
baselines: [random]   # the same GA without selection
output: ../results/plugin
