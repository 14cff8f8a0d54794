# The routes of Shanghai's taxis, from costs that are learned on the graph of turns
format: 3
task: routes
note: The trips are drawn at random, with 1,000 to validate and 4,000 to test. A route is given its first and last link, and both count in its F1.
datasets:
  trips-1000: {data.dataset: shanghai, data.sizes: [1000, 1000, 4000]}
  trips-10000: {data.dataset: shanghai, data.sizes: [10000, 1000, 4000]}
settings: {trainer.max_epochs: 2, trainer.check_val_every_n_epoch: 2}
seeds: 4
trials: 8
plain: auto
methods:
  max-margin:
    loss: {class_path: MaxMarginLoss}
    search:
      optimizer.lr: &rates {low: 0.003, high: 0.1, log: true}
      loss.margin: {low: 0.03, high: 0.5, log: true}
  fenchel-young:
    solver: {class_path: Perturbed, init_args: {samples: 2}}
    loss: FenchelYoungLoss
    search:
      optimizer.lr: *rates
      solver.epsilon: {low: 0.05, high: 0.5, log: true}
  imle:
    method: imle
    search:
      optimizer.lr: *rates
      solver.epsilon: {low: 0.05, high: 0.5, log: true}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search:
    optimizer.lr: *rates
    solver.epsilon: {low: 0.05, high: 0.5, log: true}
