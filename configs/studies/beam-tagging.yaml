# A further epoch through the beam, against a further epoch of teacher forcing, for a left-to-right tagger
format: 2
task: beam-tagging
note: Every method takes one more epoch from one model that had four of teacher forcing, and decodes in the way that is best for it on validation.
datasets: [ud-ewt]
pretrain: {trainer.check_val_every_n_epoch: 4}
settings: {trainer.max_epochs: 1}
seeds: 3
trials: 3
search:
  optimizer.lr: {low: 0.002, high: 0.008, log: true}
methods:
  teacher-forcing: {}
  likelihood-hard: {loss: BeamLikelihoodLoss, solver: Hard}
  cost-hard: {loss: BeamCostLoss, solver: Hard}
  weight-hard: {loss: BeamWeightLoss, solver: Hard}
  likelihood-soft:
    loss: BeamLikelihoodLoss
    solver: SoftTopK
    merge: logsumexp
    search: {solver.epsilon: {low: 0.002, high: 0.05, log: true}}
  cost-soft:
    loss: BeamCostLoss
    solver: SoftTopK
    search: {solver.epsilon: {low: 0.05, high: 1.0, log: true}}
  weight-soft:
    loss: BeamWeightLoss
    solver: SoftTopK
    search: {solver.epsilon: {low: 0.2, high: 4.0, log: true}}
  cost-soft-backward:
    loss: BeamCostLoss
    solver: {class_path: StraightThrough, init_args: {inner: {class_path: SoftTopK}}}
    merge: exact
    search: {solver.inner.epsilon: {low: 1.0, high: 20.0, log: true}}
