# Least-quantile regression at 50% and 90% on three UCI sets, and on one of them with outlying targets
format: 3
task: quantile-regression
note: The score is that quantile of the absolute test errors, in standard deviations of the target. Lower is better. The outliers are generated, by making a fifth of the real targets ten times too large.
datasets:
  concrete-50: {data.dataset: concrete, level: 0.5}
  bike-50: {data.dataset: bike, level: 0.5}
  bike-90: {data.dataset: bike, level: 0.9}
  bio-50: {data.dataset: bio, level: 0.5}
  bio-90: {data.dataset: bio, level: 0.9}
  bio-outliers-50: {data.dataset: bio, data.outliers: 0.2, level: 0.5}
settings: {trainer.val_check_interval: 400}
trials: 14
search:
  optimizer.lr: {low: 0.005, high: 0.05, log: true}
methods:
  entropic:
    solver.squash: logistic
    search: {solver.epsilon: {low: 0.05, high: 20.0, log: true}}
  hard-quantile:
    solver: Hard
    search: {optimizer.weight_decay: {low: 0.0, high: 0.5}}
plain: auto
