# A battery that trades on PJM's day-ahead prices. It needs the extra named convex.
format: 3
task: predict-then-optimize
note: The last fifth of the days is the test set. Every network has two layers of 32. To save time, a loss that solves trains for 3 epochs on prices and 6 on schedules, and a plain one for 20. On schedules the loss sees only each day's best schedule, but the features hold earlier prices, and tuning goes by the validation days' regret.
datasets:
  prices:
    data.dataset: battery
    methods: [implicit, spo-plus, squared-error, absolute-error, boosted-trees, yesterday]
  schedules:
    data.dataset: battery-schedules
    methods: [fenchel-young, max-margin, known-schedules, hour-classifier, hour-trees]
    entrant: {losses: [FenchelYoungLoss, SquaredLoss], trainer.max_epochs: 6}
settings: {trainer.check_val_every_n_epoch: 20, data.validation: 0.15, log_costs: true}
seeds: 3
trials: 4
search:
  optimizer.lr: {low: 0.003, high: 0.06, log: true}
plain:
  squared-error: {loss: SquaredLoss, search: &relative {relative_costs: [false, true]}}
  absolute-error:
    loss: {class_path: HuberLoss, init_args: {width: 0.0}}
    search: *relative
  boosted-trees:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    search:
      <<: *relative
      estimator.learning_rate: &rates {low: 0.02, high: 0.2, log: true}
  yesterday: {forecast: price_yesterday}
  known-schedules:
    loss: {class_path: MaxMarginLoss}
    solve_share: 0.0
    search: {loss.margin: {low: 0.03, high: 1.0, log: true}}
  hour-classifier:
    loss: BinaryCrossEntropyLoss
    search: {threshold: &thresholds {low: 1.0, high: 6.0, log: true}}
  hour-trees:
    estimator: sklearn.ensemble.HistGradientBoostingRegressor
    search: {estimator.learning_rate: *rates, threshold: *thresholds}
methods:
  implicit: {solver: Implicit, loss: RegretLoss, trainer.max_epochs: 3, data.batch_size: 16}
  spo-plus: {loss: SPOPlusLoss, trainer.max_epochs: 3, data.batch_size: 16}
  fenchel-young:
    solver: {class_path: Perturbed, init_args: {samples: 1}}
    loss: FenchelYoungLoss
    trainer.max_epochs: 6
    data.batch_size: 16
    search: {solver.epsilon: {low: 0.01, high: 0.3, log: true}}
  max-margin:
    loss: {class_path: MaxMarginLoss}
    trainer.max_epochs: 6
    data.batch_size: 16
    search: {loss.margin: {low: 0.03, high: 1.0, log: true}}
entrant:
  losses: [FenchelYoungLoss, RegretLoss]
  trainer.max_epochs: 3
  data.batch_size: 16
  search: {solver.epsilon: {low: 0.01, high: 0.3, log: true}}
