# Losses for decisions on Irish electricity prices, a knapsack a day
format: 3
task: predict-then-optimize
note: Days are split in order of time. Every network has two layers of 32, and tuning decides whether a model sees the day's mean features, predicts logarithms, and trains on prices relative to the day's mean.
datasets:
  energy:  # --methods runs the others.
    methods: &usual [regression, boosted-trees, least-squares, mean, spo-plus, spo-plus-pooled, fenchel-young, adaptive-imle, listwise]
  energy-folds: {methods: *usual, seeds: 3, data.validation: 0.2}
settings: {trainer.check_val_every_n_epoch: 5}
seeds: 10
trials: 10
search:
  optimizer.lr: {low: 0.003, high: 0.05, log: true}
  optimizer.weight_decay: {low: 0.01, high: 1.0, log: true}
  context: [false, true]
  log_costs: [false, true]
  relative_costs: [false, true]
plain:
  regression: {loss: SquaredLoss}
  least-squares:
    estimator: sklearn.linear_model.Ridge
    search:
      <<: &transforms {context: [false, true], log_costs: [false, true], relative_costs: [false, true]}
      estimator.alpha: {low: 0.1, high: 100.0, log: true}
  boosted-trees:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    search:
      <<: *transforms
      estimator.learning_rate: {low: 0.03, high: 0.3, log: true}
      estimator.max_leaf_nodes: [2, 4, 12, 31]
  mean: {estimator: sklearn.dummy.DummyRegressor}
methods:
  spo-plus: {loss: SPOPlusLoss}
  spo-plus-pooled: {loss: SPOPlusLoss, solve_share: 0.05}
  fenchel-young:
    solver: {class_path: Perturbed, init_args: {samples: 10}}
    loss: FenchelYoungLoss
    search: {solver.epsilon: {low: 0.05, high: 1.0, log: true}}
  adaptive-imle:
    solver: {class_path: IMLE, init_args: {samples: 4, adaptive: true}}
    loss: RegretLoss
    search: {solver.epsilon: {low: 0.03, high: 0.5, log: true}}
  perturbation-gradient:
    loss: {class_path: PerturbationGradientLoss}
    search: {loss.step: {low: 0.1, high: 2.0, log: true}}
  contrastive: {loss: ContrastiveLoss, solve_share: 0.05}
  listwise:
    loss: {class_path: ListwiseLoss}
    solve_share: 0.05
    search: {loss.temperature: {low: 0.1, high: 3.0, log: true}}
entrant:
  losses: [FenchelYoungLoss, RegretLoss]
  search: {solver.epsilon: {low: 0.05, high: 1.0, log: true}}
