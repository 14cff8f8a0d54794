# Rank-based losses beside cross-entropy, with an MLP on MNIST
format: 1
task: topk-classification
datasets: [mnist]
settings: {trainer.max_epochs: 2}
seeds: 3
methods:
  soft-rank-0-1: {}
  soft-rank-top-3: {loss.k: 3}
  perturbed-fenchel-young: {method: fenchel-young, solver.samples: 16}
  cross-entropy: {solver: null, loss: CrossEntropyLoss}
