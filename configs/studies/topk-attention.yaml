# Softmax attention against hard and soft top-k attention, on Multi30k
format: 2
task: beam-search
datasets: [multi30k]
pretrain: {trainer.check_val_every_n_epoch: 5}
settings:
  optimizer.lr: 0.0003
  trainer.max_steps: 150
  trainer.val_check_interval: 150
  solver_in: attention
note: Every method takes 150 more steps from the pretrained softmax model. k is a fifth of each source's length.
seeds: 3
trials: all
search:
  optimizer.lr: [0.00003, 0.0002, 0.001]
methods:
  softmax: {}
  Hard: {solver: Hard}
  SoftTopK: {solver: SoftTopK, solver.epsilon: 1.0}
