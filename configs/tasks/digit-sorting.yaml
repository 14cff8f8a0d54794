# Order five four-digit MNIST numbers, learning from the order alone
format: 2
model:
  class_path: diffopt.tasks.digit_sorting.DigitSorting
  init_args:
    solver: {class_path: Perturbed, init_args: {epsilon: 1.0, noise: gumbel}}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.005}
data:
  class_path: diffopt.tasks.digit_sorting.NumberData
  init_args: {dataset: mnist, batch_size: 16, length: 5, sequences: [40000, 1000, 10000]}
trainer:
  max_epochs: 1
  val_check_interval: 0.2
