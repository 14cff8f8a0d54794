# For label ranking: a random forest that regresses on the ranks
format: 2
model:
  init_args:
    solver: null
    loss: SquaredLoss
    forest: {trees: 100}
trainer:
  max_epochs: 0
