# A further epoch through the beam, against a further epoch of teacher forcing, for a left-to-right tagger
format: 3
task: beam-tagging
note: Every method takes one more epoch from a model that had four of teacher forcing, and each seed has its own. Only the longer ones take three, which last about as long as one through the beam. Each decodes in the way that is best for it on validation. The bidirectional tagger trains from scratch, for about as long as the pretraining and an epoch through the beam.
datasets:  # --methods runs the others.
  beam-3: {data.dataset: ud-ewt, beam: 3, methods: [teacher-forcing, longer-teacher-forcing, longer-part-normalised, likelihood-hard, cost-hard, likelihood-soft-scores]}
  beam-1: {data.dataset: ud-ewt, beam: 1, methods: [teacher-forcing, longer-teacher-forcing, likelihood-hard]}
  any-model: {data.dataset: ud-ewt, beam: 3, methods: [likelihood-hard, bidirectional]}
pretrain: {trainer.check_val_every_n_epoch: 4}
settings: {optimizer.lr: 0.004, trainer.max_epochs: 1}
seeds: 3
trials: 4
plain:
  teacher-forcing:
    search: &rates {optimizer.lr: {low: 0.001, high: 0.016, log: true}}
  longer-teacher-forcing: &longer {trainer: {max_epochs: 3, check_val_every_n_epoch: 3}, search: *rates}
  longer-part-normalised: {<<: *longer, search: {normalisation: {low: 0.1, high: 0.9, extend: false}}}
  bidirectional:
    from_scratch: true
    model: {class_path: diffopt.tasks.tagging.Tagging, init_args: {loss: CrossEntropyLoss, optimizer: {weight_decay: 0.1}}}
    trainer: {max_epochs: 4, check_val_every_n_epoch: 4}
    search: {optimizer.lr: {low: 0.003, high: 0.025, log: true}}
methods:
  likelihood-hard: {loss: BeamLikelihoodLoss, search: *rates}
  cost-hard: {loss: BeamCostLoss, search: *rates}
  likelihood-soft-scores:
    loss: BeamLikelihoodLoss
    solver: SoftTopK
    merge: scores
    search: {solver.epsilon: {low: 0.02, high: 1.0, log: true}}
  cost-soft-backward:
    loss: BeamCostLoss
    solver: {class_path: StraightThrough, init_args: {inner: {class_path: SoftTopK}}}
    merge: exact
    search: {solver.inner.epsilon: {low: 1.0, high: 20.0, log: true}}
  weight-soft:
    loss: BeamWeightLoss
    solver: SoftTopK
    search: {solver.epsilon: {low: 0.3, high: 3.0, log: true}}
entrant:
  losses: [BeamLikelihoodLoss]
  merge: scores
  search: {solver.epsilon: {low: 0.1, high: 1.0, log: true}}
