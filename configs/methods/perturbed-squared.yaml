# Perturbed with the squared loss
format: 2
model:
  init_args:
    solver: {class_path: Perturbed}
    loss: SquaredLoss
