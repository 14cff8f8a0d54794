# Least-quantile regression at 50% and 90% on four UCI sets, and on two of them with outlying targets
format: 2
task: quantile-regression
note: The score is that quantile of the absolute test errors, in standard deviations of the target. Lower is better. The outliers are generated, by making a fifth of the real targets ten times too large.
datasets:
  concrete-50: {data.dataset: concrete, level: 0.5}
  concrete-90: {data.dataset: concrete, level: 0.9}
  bio-50: {data.dataset: bio, level: 0.5}
  bio-90: {data.dataset: bio, level: 0.9}
  bike-50: {data.dataset: bike, level: 0.5}
  bike-90: {data.dataset: bike, level: 0.9}
  communities-50: {data.dataset: communities, level: 0.5}
  communities-90: {data.dataset: communities, level: 0.9}
  concrete-outliers-50: {data.dataset: concrete, data.outliers: 0.2, level: 0.5}
  bio-outliers-50: {data.dataset: bio, data.outliers: 0.2, level: 0.5}
folds: 5
select: best
trials: 8
trial_settings: {trainer.max_steps: 150, trainer.val_check_interval: 150}
search:
  optimizer.lr: {low: 0.003, high: 0.03, log: true}
methods:
  entropic:
    solver.squash: logistic
    search: {solver.epsilon: {low: 0.05, high: 20.0, log: true}}
  hard-quantile:
    solver: Hard
    search: &decay {optimizer.weight_decay: {low: 0.0, high: 0.2}}
  least-squares: {method: no-solver, search: *decay}
  huber:
    solver: null
    loss: {class_path: HuberLoss}
    search: {loss.width: {low: 0.02, high: 1.0, log: true}}
