# How much epsilon matters: kNN on scikit-learn's digits, from nearly exact to nearly uninformative
format: 2
task: knn-digits
note: Every data set here is the same digits, and is named for its solver. A method is the softness to which epsilon is calibrated on the first batch.
datasets:
  SoftTopK: {data.dataset: digits, solver: SoftTopK}
  EntropicOT: {data.dataset: digits, solver: EntropicOT}
  Perturbed: {data.dataset: digits, solver: Perturbed, solver.samples: 16}
settings: {trainer.max_epochs: 10, trainer.check_val_every_n_epoch: 10}
trials: 4
search:
  optimizer.lr: {low: 0.001, high: 0.02, log: true}
methods:
  softness-0.01: {softness: 0.01}
  softness-0.1: {softness: 0.1}
  softness-0.3: {softness: 0.3}
  softness-0.7: {softness: 0.7}
  softness-0.99: {softness: 0.99}
