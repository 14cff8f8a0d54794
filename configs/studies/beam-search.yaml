# Further training through the beam, against further teacher forcing, on Multi30k
format: 1
task: beam-search
datasets: [multi30k]
pretrain: {}
settings:
  optimizer.lr: 0.0003
  beam_weight: 0.01
  trainer.max_steps: 150
  trainer.val_check_interval: 75
note: Every method takes 150 more steps from the pretrained model. With a solver, one step in five uses the beam loss.
methods:
  teacher-forcing: {}
  SoftTopK: {solver: SoftTopK, solver.epsilon: 0.05}
  IteratedSoftmax: {solver: IteratedSoftmax, solver.epsilon: 0.05}
  Hard: {solver: Hard}
