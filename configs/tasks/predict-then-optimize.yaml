# Which half hours to sell electricity in, from prices that are predicted a day ahead
format: 2
model:
  class_path: diffopt.tasks.decisions.PredictThenOptimize
  init_args:
    loss: SPOPlusLoss
    hidden: [32, 32]
    optimizer: {lr: 0.01}
data:
  class_path: diffopt.tasks.decisions.DecisionData
  init_args: {dataset: energy, batch_size: 32}
trainer:
  max_epochs: 20
