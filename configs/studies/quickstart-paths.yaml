# Shortest paths on generated maps, through two solvers and by two plain ones; no download
format: 3
task: shortest-path
note: The maps are generated, and every method sees only their images and paths. Each method tries five values of one setting.
settings:
  data: {sizes: [1000, 200, 1000], batch_size: 25, least_epoch_steps: 1}
  optimizer.lr: 0.04
  trainer: {max_epochs: 3, check_val_every_n_epoch: 3}
seeds: 5
trials: 5
methods:
  max-margin:
    method: max-margin
    search: {loss.margin: {low: 0.05, high: 0.8, log: true}}
  fenchel-young:
    search: &noise {solver.epsilon: {low: 0.05, high: 0.8, log: true}}
plain:
  known-paths:
    method: max-margin
    known_paths: true
    search: {loss.margin: {low: 0.1, high: 3.0, log: true}}
  cell-classifier:
    solver: null
    loss: BinaryCrossEntropyLoss
    target: cells
    exact_decoding: true
    context: false
    search: {decoding_power: {low: 0.8, high: 2.0}}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search: *noise
