# The structured hinge loss
format: 2
model:
  init_args:
    solver: null
    loss: {class_path: diffopt.losses.MaxMarginLoss}
