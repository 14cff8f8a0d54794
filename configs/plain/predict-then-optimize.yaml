# Regression on the costs, with no solver in training
format: 3
regression:
  solver: null
  loss: SquaredLoss
  solve_share: 1.0
  search:
    optimizer.lr: {low: 0.003, high: 0.1, log: true}
    log_costs: [false, true]
    relative_costs: [false, true]
log-least-squares:
  estimator: sklearn.linear_model.Ridge
  log_costs: true
  search:
    estimator.alpha: {low: 0.1, high: 100.0, log: true}
    log_costs: null
    relative_costs: [false, true]
relative-least-squares:
  estimator: sklearn.linear_model.Ridge
  log_costs: false
  relative_costs: true
  search:
    estimator.alpha: {low: 0.1, high: 100.0, log: true}
    log_costs: null
    relative_costs: null
boosted-trees:
  estimator: sklearn.ensemble.HistGradientBoostingRegressor
  search:
    estimator.learning_rate: {low: 0.03, high: 0.3, log: true}
    estimator.max_leaf_nodes: [2, 4, 12, 31]
    log_costs: [false, true]
    relative_costs: [false, true]
mean: {estimator: sklearn.dummy.DummyRegressor}
