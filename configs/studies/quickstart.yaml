# kNN on scikit-learn's digits through four solvers; no download
format: 2
task: knn-digits
note: Nearest neighbours in a learned 8-dimensional embedding of real handwritten digits. Hard has no gradient, so it shows the untrained network.
seeds: 3
methods:
  SoftTopK:
    solver: {class_path: SoftTopK, init_args: {epsilon: 4.0}}
  EntropicOT:
    solver: {class_path: EntropicOT, init_args: {epsilon: 0.1}}
  Perturbed:
    solver: {class_path: Perturbed, init_args: {epsilon: 4.0, samples: 16}}
  Hard:
    solver: Hard
