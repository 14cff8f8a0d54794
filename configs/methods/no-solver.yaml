# The squared loss on the network's own output
format: 2
model:
  init_args:
    solver: null
    loss: SquaredLoss
