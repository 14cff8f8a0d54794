# kNN on scikit-learn's digits through four solvers; no download
format: 2
task: knn-digits
note: Nearest neighbours in a learned 8-dimensional embedding of real handwritten digits. Hard has no gradient, so it shows the untrained network.
settings: {trainer.max_epochs: 15, trainer.check_val_every_n_epoch: 5}
margin: 0.02
trials: all
search:
  softness: [0.7, 0.9, 0.97]
methods:
  SoftTopK: {solver: SoftTopK}
  EntropicOT: {solver: EntropicOT}
  Perturbed: {solver: Perturbed, solver.samples: 16}
  Hard: {solver: Hard}
