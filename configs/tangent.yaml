# Tangent distance for images, compared with LMNN and with multi-metric LMNN (one metric per class).
data: digits
distance: tangent
image_shape: [8, 8]
baselines: [euclidean, lmnn, multi_lmnn]
seeds: 5
output: ../results/tangent
