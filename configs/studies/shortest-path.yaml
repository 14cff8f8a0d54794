# The generic methods on generated 12 x 12 terrain maps
format: 3
task: shortest-path
note: The maps are generated, not Warcraft's. The methods on generated see only paths. On with-costs, spo-plus and cost-regression are given the true costs of the same maps.
datasets:
  generated:  # --methods runs the others.
    methods: [fenchel-young, perturbed-squared, perturbed-squared-300, blackbox, blackbox-fixed-step, adaptive-imle, identity, max-margin, known-paths, cell-classifier, cell-classifier-with-context]
  with-costs: {data.dataset: generated, methods: [max-margin, known-paths, spo-plus, cost-regression]}
settings:
  data.sizes: [4000, 500, 3000]
  data.batch_size: 35
  trainer.max_epochs: 2
  trainer.check_val_every_n_epoch: 2
seeds: 8
trials: 8
search:
  optimizer.lr: {low: 0.005, high: 0.06, log: true}
methods:
  fenchel-young:
    solver: {class_path: Perturbed, init_args: {samples: 10}}
    search: {solver.epsilon: {low: 0.05, high: 1.0, log: true}}
  multiplicative-fenchel-young:
    solver: {class_path: Perturbed, init_args: {samples: 10, noise: multiplicative}}
    search: {solver.epsilon: {low: 0.05, high: 1.0, log: true}}
  perturbed-squared:
    method: perturbed-squared
    solver.samples: 10
    search: {solver.epsilon: {low: 0.01, high: 0.3, log: true}}
  perturbed-squared-300:
    method: perturbed-squared
    solver.samples: 300
    search: {solver.epsilon: {low: 0.01, high: 0.3, log: true}}
  blackbox: {method: blackbox}
  blackbox-fixed-step:
    method: blackbox
    search: {solver.epsilon: {low: 0.1, high: 10.0, log: true}}
  imle:
    method: blackbox
    solver: {class_path: IMLE, init_args: {epsilon: 0.02}}
    search: {solver.step: {low: 0.1, high: 10.0, log: true}}
  adaptive-imle:
    method: imle
    search: {solver.epsilon: {low: 0.003, high: 0.1, log: true}}
  identity:
    solver: {class_path: Identity}
    loss: SquaredLoss
    search: {solver.normalize: [false, true]}
  sparsemap:
    method: sparsemap
    search: {solver.epsilon: {low: 0.01, high: 0.3, log: true}}
  max-margin:
    method: max-margin
    search: {loss.margin: {low: 0.02, high: 0.5, log: true}}
  perceptron: {solver: null, loss: PerceptronLoss}
  spo-plus: {solver: null, loss: SPOPlusLoss, target: costs, privileged: true}
plain:
  known-paths:
    method: max-margin
    known_paths: true
    search: {loss.margin: {low: 0.1, high: 3.0, log: true}}
  cost-regression: {method: no-solver, target: costs, privileged: true}
  cell-classifier:
    <<: &cells {solver: null, loss: BinaryCrossEntropyLoss, target: cells, exact_decoding: true}
    context: false
    search: {decoding_power: {low: 0.8, high: 1.6}}
  cell-classifier-with-context:
    <<: *cells
    search: {decoding_power: [0.0, 0.5, 1.0]}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search: {solver.epsilon: {low: 0.03, high: 0.5, log: true}}
