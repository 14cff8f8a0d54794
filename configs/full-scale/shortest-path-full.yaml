# The 12 x 12 Warcraft II maps, with 50 epochs of a cut ResNet18
format: 3
task: shortest-path-warcraft
note: The network, batch size, learning rate and epochs are those of Vlastelica et al. 2020. The search ranges are ours.
datasets: [warcraft]
seeds: 5
trials: 8
trial_settings: {trainer.max_epochs: 10}
methods:
  blackbox:
    method: blackbox
    search: {solver.epsilon: {low: 1.0, high: 100.0, log: true}}
  fenchel-young:
    method: fenchel-young
    solver.samples: 10
    search: {solver.epsilon: {low: 0.003, high: 1.0, log: true}}
  imle:
    method: imle
    search: {solver.epsilon: {low: 0.003, high: 1.0, log: true}}
plain:
  no-solver:
    solver: null
    loss: BinaryCrossEntropyLoss
    target: cells
    search: {optimizer.lr: {low: 0.0001, high: 0.01, log: true}}
  cell-classifier:
    solver: null
    loss: BinaryCrossEntropyLoss
    target: cells
    exact_decoding: true
    context: false
    search: {optimizer.lr: {low: 0.0001, high: 0.01, log: true}, decoding_power: {low: 0.8, high: 1.6}}
  known-paths:
    method: max-margin
    known_paths: true
    search: {optimizer.lr: {low: 0.0001, high: 0.01, log: true}, loss.margin: {low: 0.1, high: 3.0, log: true}}
