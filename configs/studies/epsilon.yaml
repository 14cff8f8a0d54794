# How much epsilon matters: kNN on scikit-learn's digits, from nearly exact to nearly uninformative
format: 2
task: knn-digits
note: Every data set here is the same digits. Its name is the softness to which epsilon is calibrated on the first batch.
datasets:
  softness-0.01: {data.dataset: digits, softness: 0.01}
  softness-0.1: {data.dataset: digits, softness: 0.1}
  softness-0.3: {data.dataset: digits, softness: 0.3}
  softness-0.6: {data.dataset: digits, softness: 0.6}
  softness-0.9: {data.dataset: digits, softness: 0.9}
  softness-0.99: {data.dataset: digits, softness: 0.99}
settings: {trainer.max_epochs: 10, trainer.check_val_every_n_epoch: 2}
folds: 5
trials: all
search:
  optimizer.lr: [0.002, 0.006, 0.018]
methods:
  SoftTopK: {solver: SoftTopK}
  EntropicOT: {solver: EntropicOT, solver.squash: logistic}
  Perturbed: {solver: Perturbed, solver.samples: 16}
  Projection: {solver: Projection}
  NeuralSort: {solver: NeuralSort}
  SoftSort: {solver: SoftSort}
