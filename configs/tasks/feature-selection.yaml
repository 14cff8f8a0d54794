# Name the ten columns of a table that predict its target best
format: 2
model:
  class_path: diffopt.tasks.feature_selection.FeatureSelection
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 1.0}}
    optimizer: {lr: 0.01}
    k: 10
data:
  class_path: diffopt.tasks.feature_selection.ColumnData
  init_args: {dataset: digits, batch_size: 64}
trainer:
  max_epochs: -1
  max_steps: 800
  check_val_every_n_epoch: null
  val_check_interval: 800
