# Softmax attention against hard and soft top-k attention, on Multi30k
format: 3
task: beam-search
datasets:
  multi30k: {methods: [softmax, SoftTopK]}  # --methods runs the other.
pretrain: {length_penalty: &penalties [0.6, 1.0, 1.4], trainer.check_val_every_n_epoch: 5}
settings: {length_penalty: *penalties, optimizer.lr: 0.00005, trainer.max_steps: 100, trainer.val_check_interval: 100, solver_in: attention}
note: Every method takes 100 more steps from its seed's pretrained softmax model, at a rate between the two that validation chose in beam-search. k is a fifth of each source's length.
seeds: 3
methods:
  Hard: {solver: Hard}
  SoftTopK: {solver: SoftTopK, solver.epsilon: 1.0}
plain:
  softmax: {}
entrant:
  search: {solver.epsilon: {low: 0.1, high: 1.0, log: true}}
