# Structures and decisions, by the Fenchel-Young loss where a solver has one
format: 3
problems: [Knapsack, LinearProgram, GridPath, GraphPath, Chain]
solvers:
  Blackbox:
  Gibbs:
  Hard:
  Identity: {search: {solver.center: [false, true], solver.normalize: [false, true]}}
  IMLE:
  Implicit:
  Noisy: {solver.inner: {class_path: Blackbox}, search: {solver.scale: {low: 0.01, high: 0.3, log: true}}}
  Perturbed: {solver.samples: 4}
  SparseMAP: {solver.max_iterations: 5}
  StraightThrough: {solver.inner: {class_path: Perturbed, init_args: {samples: 4}}}
study:
  trials: 6
  folds: null
  seeds: 5
  search:
    optimizer.lr: {low: 0.005, high: 0.05, log: true}
  entrant: &from-answers
    losses: [FenchelYoungLoss, HammingLoss]
    search: {solver.epsilon: {low: 0.02, high: 1.0, log: true}}
datasets:
  knapsack:
    note: A knapsack a day on Irish electricity prices. The plain methods regress on the prices, by the network and by boosted trees.
    task: predict-then-optimize
    dataset: energy-folds
    folds: 5
    seeds: null
    settings: {data: {batch_size: 16, validation: 0.2}, trainer: {max_epochs: 5, check_val_every_n_epoch: 5}}
    entrant: &from-costs {<<: *from-answers, losses: [FenchelYoungLoss, RegretLoss]}
    plain: &regressions
      plain-network: {loss: SquaredLoss, search: &relative {relative_costs: [false, true]}}
      plain-estimator:
        estimator: sklearn.ensemble.HistGradientBoostingRegressor
        search: {<<: *relative, estimator.max_leaf_nodes: {low: 3, high: 24, log: true, extend: false}}
  battery:
    note: A battery without wear on PJM's prices, which is a linear program. It needs the extra named convex. The plain methods are those of knapsack.
    task: predict-then-optimize
    dataset: battery
    settings: {log_costs: true, data: {wear: 0.0, batch_size: 16, validation: 0.15}, trainer: {max_epochs: 1}}
    entrant: *from-costs
    plain: *regressions
  maps:
    note: The share of optimal paths on generated maps, learned from paths alone. The plain method makes each true path cheaper than a fixed list of others, and searches only to predict.
    task: shortest-path
    dataset: generated
    settings:
      data: {sizes: [1000, 500, 1000], batch_size: 25, least_epoch_steps: 1}
      trainer: {max_epochs: 3, check_val_every_n_epoch: 3}
    search:
      optimizer.lr: {low: 0.01, high: 0.1, log: true}
    plain:
      plain-network:
        {solver: null, loss: {class_path: MaxMarginLoss}, known_paths: true, search: {loss.margin: {low: 0.1, high: 3.0, log: true}}}
  routes:
    note: The links of Shanghai's taxi routes, learned from 1,000 trips. The plain methods classify the next link, and count the turns of trips with nearby ends.
    task: routes
    dataset: shanghai
    settings: {data.sizes: [1000, 1000, 1000], trainer: {max_steps: 100, val_check_interval: 100}}
    plain:
      plain-network: {solver: null, baseline: next-step}
      plain-estimator:
        solver: null
        baseline: similar-trips
        search: {optimizer.lr: null, count_power: {low: 0.15, high: 1.5, log: true}, reach: {low: 0.5, high: 8.0, log: true}}
  tags:
    note: Parts of speech in the English Web Treebank, after 100 steps of a small LSTM. The plain method tags each word alone.
    task: tagging
    dataset: ud-ewt
    settings: {width: 32, data.batch_size: 32, trainer: {max_steps: 100, val_check_interval: 100}}
    search:
      optimizer.lr: {low: 0.02, high: 0.1, log: true}
    entrant: {<<: *from-answers, search: {solver.epsilon: {low: 0.3, high: 5.0, log: true}}}
    plain:
      plain-network: {solver: null, loss: CrossEntropyLoss, search: {dropout: {low: 0.05, high: 0.4}}}
