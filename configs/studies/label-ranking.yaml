# Label ranking on the 21 KEBI sets, tuned inside each of five folds
format: 3
task: label-ranking
note: Every file's integers are read as ranks, as in the published figures. Trials hold out a quarter of the fold's training rows; the final run trains on all of them.
datasets:
  authorship: &within-an-hour  # --methods runs the others.
    methods: [fenchel-young, projection, blackbox, mlp-fenchel-young, no-solver, pairwise-logistic, pairwise-damped, mlp-pairwise-logistic, random-forest, mean-ranks]
  bodyfat: *within-an-hour
  calhousing: *within-an-hour
  cold: *within-an-hour
  cpu: *within-an-hour
  diau: *within-an-hour
  dtt: *within-an-hour
  elevators: *within-an-hour
  fried: *within-an-hour
  glass: *within-an-hour
  heat: *within-an-hour
  housing: *within-an-hour
  iris: *within-an-hour
  pendigits: *within-an-hour
  segment: *within-an-hour
  spo: *within-an-hour
  stock: *within-an-hour
  vehicle: *within-an-hour
  vowel: *within-an-hour
  wine: *within-an-hour
  wisconsin: *within-an-hour
settings: {data.validation: 0.0, optimizer.lr: 0.25, trainer.max_steps: 200, trainer.val_check_interval: 200}
folds: 5
trials: 6
trial_settings: {data.validation: 0.25}
search:
  optimizer.weight_decay: {low: 0.003, high: 1.0, log: true}
methods:
  fenchel-young: {method: fenchel-young}
  perturbed-squared: {method: perturbed-squared}
  projection: {solver: Projection, loss: SquaredLoss}
  entropic:
    solver: EntropicOT
    solver.squash: logistic
    loss: SquaredLoss
    search: {optimizer.weight_decay: null, solver.epsilon: {low: 0.02, high: 0.2, log: true}}
  blackbox:
    solver: Blackbox
    loss: SquaredLoss
    search: {optimizer.weight_decay: null, optimizer.lr: {low: 0.1, high: 10.0, log: true}}
  mlp-fenchel-young: {method: fenchel-young, hidden: [256], dropout: 0.2, optimizer.lr: 0.04}
  sparsemap: {method: sparsemap}
  gumbel-sinkhorn: {solver: GumbelSinkhorn, loss: FenchelYoungLoss}
  max-margin: {method: max-margin}
  projection-kl: {solver: Projection, solver.regularization: kl, loss: SquaredLoss}
  neuralsort: {solver: NeuralSort, loss: PermutationCrossEntropyLoss}
  softsort: {solver: SoftSort, loss: PermutationCrossEntropyLoss}
  sorting-network: {solver: SortingNetwork, loss: PermutationCrossEntropyLoss}
plain:
  no-solver: {method: no-solver}
  pairwise-logistic: {solver: null, loss: RankNetLoss}
  pairwise-damped: {solver: null, loss: {class_path: RankNetLoss, init_args: {damped: true}}}
  mlp-no-solver: {method: no-solver, hidden: [256], dropout: 0.2, optimizer.lr: 0.04}
  mlp-pairwise-logistic: {solver: null, loss: RankNetLoss, hidden: [256], dropout: 0.2, optimizer.lr: 0.04}
  random-forest:
    method: random-forest
    estimator.n_estimators: 50
    search: {estimator.min_samples_leaf: {low: 1, high: 12, log: true}}
  mean-ranks: {estimator: sklearn.dummy.DummyRegressor}
entrant: {losses: [FenchelYoungLoss, SquaredLoss]}
