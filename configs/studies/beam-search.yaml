# Further training through the beam, against further teacher forcing, on Multi30k
format: 3
task: beam-search
datasets: [multi30k]
pretrain: {length_penalty: &penalties [0.6, 1.0, 1.4], trainer.check_val_every_n_epoch: 5}
settings: {length_penalty: *penalties, trainer.max_steps: 100, trainer.val_check_interval: 100}
note: Every method takes 100 more steps from its seed's pretrained model, and decodes with the length penalty that is best for it on validation.
seeds: 3
trials: 4
search:
  optimizer.lr: {low: 0.00002, high: 0.0005, log: true}
methods:
  beam-likelihood: {solver: Hard}
plain:
  teacher-forcing: {}
entrant:
  search: {solver.epsilon: {low: 0.1, high: 1.0, log: true}}
