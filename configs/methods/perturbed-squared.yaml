# Perturbed with the squared loss
format: 1
model:
  init_args:
    solver: {class_path: Perturbed}
    loss: SquaredLoss
