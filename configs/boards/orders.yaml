# Ranks and quantiles, with the same loss through every solver
format: 3
problems: [Ranks, Quantiles]
solvers:
  Blackbox:
  EntropicOT:
  GumbelSinkhorn:
  Hard:
  Identity: {search: {solver.center: [false, true], solver.normalize: [false, true]}}
  IMLE:
  LapSum:
  LocalGaps:
  NeuralSort:
  Noisy: {solver.inner: {class_path: Projection}, search: {solver.scale: {low: 0.02, high: 1.0, log: true}}}
  Perturbed: {solver.samples: 16}
  Projection:
  SoftSort:
  SortingNetwork:
  SparseMAP:
  StraightThrough: {solver.inner: {class_path: Projection}}
study:
  trials: 6
  folds: 5
  entrant: {losses: [SquaredLoss]}
  search:
    optimizer.lr: {low: 0.01, high: 0.1, log: true}
datasets:
  vowel: &labels
    note: The order of 11 labels in KEBI's vowel, by an MLP. The plain methods are the logistic loss on pairs and a random forest.
    task: label-ranking
    dataset: vowel
    settings: {hidden: [64], data: {batch_size: 64, validation: 0.2}, trainer: {max_steps: 150, val_check_interval: 150}}
    plain:
      plain-network: {solver: null, loss: RankNetLoss, search: {optimizer.weight_decay: {low: 0.01, high: 1.0, log: true}}}
      plain-estimator:
        method: random-forest
        estimator.n_estimators: 50
        search: {estimator.max_features: {low: 0.2, high: 1.0, extend: false}, estimator.min_samples_leaf: [1, 4]}
  segment:
    <<: *labels
    note: The order of 7 labels in KEBI's segment, by a linear model. The plain methods are those of vowel.
    dataset: segment
    settings: {data: {batch_size: 64, validation: 0.2}, trainer: {max_steps: 150, val_check_interval: 150}}
    search:
      optimizer.lr: {low: 0.05, high: 0.5, log: true}
  numbers:
    note: The exact order of five numbers, each written with two of scikit-learn's digits. The plain method is the logistic loss on all pairs or on adjacent ones, as validation chooses.
    task: digit-sorting
    dataset: digits
    settings:
      width: 8
      data: {digits: 2, batch_size: 16, sequences: [2400, 300, 500], validation: 0.2}
      trainer.val_check_interval: 1.0
    search:
      optimizer.lr: {low: 0.005, high: 0.05, log: true}
    plain:
      plain-network: {solver: null, loss: RankNetLoss, search: {loss: [RankNetLoss, AdjacentPairsLoss]}}
  median:
    note: The median error in the strength of concrete, by an MLP. The plain methods are the Cauchy loss and boosted trees.
    task: quantile-regression
    dataset: concrete
    settings: {data: {batch_size: 64, validation: 0.2}, trainer: {max_steps: 200, val_check_interval: 200}}
    search:
      optimizer.lr: {low: 0.005, high: 0.05, log: true}
    entrant: {losses: [LeastQuantileLoss]}
    plain:
      plain-network:
        solver: null
        loss: {class_path: CauchyLoss}
        search: {loss.width: {low: 0.05, high: 1.0, log: true}}
      plain-estimator:
        estimator: sklearn.ensemble.HistGradientBoostingRegressor
        search:
          estimator.learning_rate: {low: 0.05, high: 0.3, log: true}
          estimator.min_samples_leaf: {low: 2, high: 20, log: true}
