# Retrieval among classes held out from training, compared with the baseline cosine distance.
data: digits
distance: cosine
scoring: map_at_r
scores: [precision_at_k]
split: classes
seeds: 5
output: ../results/retrieval
