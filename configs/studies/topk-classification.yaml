# Rank-based losses beside cross-entropy, with an MLP on MNIST
format: 2
task: topk-classification
datasets: [mnist]
settings: {trainer.max_epochs: 2}
seeds: 6
trials: 4
trial_settings: {trainer.max_epochs: 1}
search:
  optimizer.lr: {low: 0.002, high: 0.02, log: true}
methods:
  soft-rank-0-1:
    search: &epsilon {solver.epsilon: {low: 0.003, high: 0.1, log: true}}
  soft-rank-top-3: {loss.k: 3, search: *epsilon}
  perturbed-fenchel-young:
    method: fenchel-young
    solver.samples: 16
    search: {solver.epsilon: {low: 0.3, high: 3.0, log: true}}
  cross-entropy: {solver: null, loss: CrossEntropyLoss}
