# An MLP that minimises the median absolute error on the concrete data
format: 2
model:
  class_path: diffopt.tasks.quantile_regression.QuantileRegression
  init_args:
    solver: {class_path: EntropicOT, init_args: {epsilon: 0.1}}
    loss: LeastQuantileLoss
    optimizer: {lr: 0.01}
    level: 0.5
data:
  class_path: diffopt.tasks.quantile_regression.RegressionData
  init_args: {dataset: concrete, batch_size: 256}
trainer:
  max_epochs: -1
  max_steps: 400
  check_val_every_n_epoch: null
  val_check_interval: 100
