# Classify MNIST with a tenth of a 784-128-10 network's weights
format: 2
model:
  class_path: diffopt.tasks.pruning.Pruning
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 3.0}}
    sparsity: 0.9
    optimizer: {lr: 0.015}
data:
  class_path: diffopt.tasks.pruning.ImageData
  init_args: {dataset: mnist, batch_size: 512}
trainer:
  max_steps: 1000
  check_val_every_n_epoch: 10
