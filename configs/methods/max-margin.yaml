# The structured hinge loss
format: 1
model:
  init_args:
    solver: null
    loss: {class_path: diffopt.losses.MaxMarginLoss}
