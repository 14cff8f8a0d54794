# Losses for decisions on Irish electricity prices, a knapsack a day
format: 2
task: predict-then-optimize
note: Days are split in order of time. Every network has two layers of 32, and tuning decides whether it sees the day's mean features.
datasets:
  energy:  # --methods runs the others.
    methods: &usual [regression, spo-plus, spo-plus-pooled, fenchel-young, adaptive-imle, listwise]
  energy-folds: {methods: *usual, data.validation: 0.2}
settings: {trainer.check_val_every_n_epoch: 5}
margin: 0.01  # One point of the optimum, as an accuracy gets by default.
seeds: 10
trials: 12
search:
  optimizer.lr: {low: 0.003, high: 0.05, log: true}
  optimizer.weight_decay: {low: 0.01, high: 1.0, log: true}
  context: [false, true]
methods:
  regression: {loss: SquaredLoss}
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
