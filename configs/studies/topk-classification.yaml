# Rank-based losses beside cross-entropy, with an MLP on MNIST
format: 3
task: topk-classification
datasets:  # --methods runs the forest and the boosted trees too, which take minutes on 784 pixels.
  mnist: {methods: [soft-rank-0-1, soft-rank-unsquashed, perturbed-fenchel-young, cross-entropy, raw-neighbours, commonest-class]}
settings: {trainer.max_epochs: 2, trainer.check_val_every_n_epoch: 2}
seeds: 3
trials: 8
search:
  optimizer.lr: {low: 0.003, high: 0.02, log: true}
methods:
  soft-rank-0-1:
    search: {solver.epsilon: {low: 0.1, high: 10.0, log: true}}
  soft-rank-unsquashed:
    solver.squash: none
    search: {solver.epsilon: {low: 0.01, high: 1.0, log: true}}
  perturbed-fenchel-young:
    method: fenchel-young
    solver.samples: 16
    search: {solver.epsilon: {low: 0.05, high: 2.0, log: true}}
plain: auto
entrant: {losses: [TopKClassificationLoss, FenchelYoungLoss, SquaredLoss]}
