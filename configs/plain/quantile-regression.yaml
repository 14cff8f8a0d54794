# Regressions with no solver in training
format: 3
least-squares:
  method: no-solver
  search:
    optimizer.lr: &rates {low: 0.005, high: 0.05, log: true}
    optimizer.weight_decay: {low: 0.0, high: 0.2}
huber:
  solver: null
  loss: {class_path: HuberLoss, init_args: {width: 0.1}}
  search: &widths
    optimizer.lr: *rates
    loss.width: {low: 0.02, high: 1.0, log: true}
cauchy:
  solver: null
  loss: {class_path: CauchyLoss, init_args: {width: 0.1}}
  search: *widths
boosted-trees:
  estimator:
    class_path: sklearn.ensemble.HistGradientBoostingRegressor
    init_args: {loss: absolute_error, max_iter: 300, max_leaf_nodes: 63}
  search:
    estimator.loss: [absolute_error, squared_error]  # The second suits a high level.
    estimator.learning_rate: {low: 0.015, high: 0.4, log: true}
    estimator.max_leaf_nodes: {low: 8, high: 2047, log: true, extend: false}
neighbours-median:
  estimator: diffopt.tasks.quantile_regression.NeighbourMedian
  search:
    estimator.n_neighbors: {low: 1, high: 30, log: true}
    estimator.p: [1, 2]
median:
  estimator: {class_path: sklearn.dummy.DummyRegressor, init_args: {strategy: median}}
