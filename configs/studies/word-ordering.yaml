# Further training through the beam, against further teacher forcing, to put the words of a sentence in order
format: 3
task: word-ordering
note: Every method takes 200 more steps from a model that had five epochs of teacher forcing, and each seed has its own. Only the longer ones take 1,200, which last about as long as 200 through a beam of 10.
datasets:  # --methods runs the others.
  beam-5: {data.dataset: multi30k, beam: 5, methods: [teacher-forcing, longer-teacher-forcing, longer-part-normalised, likelihood-hard, likelihood-soft, likelihood-soft-scores]}
  beam-2: {data.dataset: multi30k, beam: 2, methods: [teacher-forcing, longer-teacher-forcing, longer-part-normalised, likelihood-hard]}
  beam-10: {data.dataset: multi30k, beam: 10, methods: [teacher-forcing, longer-teacher-forcing, longer-part-normalised, longer-unnormalised, likelihood-hard]}
pretrain: {loss: CrossEntropyLoss, trainer.check_val_every_n_epoch: 5}
settings: {optimizer.lr: 0.001, trainer.max_steps: 200, trainer.val_check_interval: 200}
seeds: 3
trials: 5
plain:
  teacher-forcing:
    loss: CrossEntropyLoss
    search: &rates {optimizer.lr: {low: 0.0002, high: 0.005, log: true}}
  teacher-forcing-log-probabilities: {loss: CrossEntropyLoss, self_normalise: 0.0, decoding: log-probabilities, search: *rates}
  longer-teacher-forcing: &longer
    loss: CrossEntropyLoss
    trainer: {max_steps: 1200, val_check_interval: 1200, check_val_every_n_epoch: null}
    search: *rates
  longer-unnormalised: {<<: *longer, self_normalise: 0.0}
  longer-part-normalised: {<<: *longer, search: {normalisation: {low: 0.1, high: 0.9, extend: false}}}
methods:
  likelihood-hard: {search: *rates}
  likelihood-soft:
    solver: SoftTopK
    merge: logsumexp
    search: {solver.epsilon: {low: 0.02, high: 0.8, log: true}}
  likelihood-soft-annealed:
    solver: SoftTopK
    merge: logsumexp
    annealing: 0.02
    search: {solver.epsilon: {low: 0.1, high: 2.0, log: true}}
  likelihood-soft-backward:
    solver: {class_path: StraightThrough, init_args: {inner: {class_path: SoftTopK}}}
    merge: logsumexp
    search: {solver.inner.epsilon: {low: 0.3, high: 3.0, log: true}}
  likelihood-soft-scores:
    solver: SoftTopK
    merge: scores
    search: {solver.epsilon: {low: 0.02, high: 1.0, log: true}}
entrant:
  losses: [BeamLikelihoodLoss]
  merge: scores
  search: {solver.epsilon: {low: 0.1, high: 1.0, log: true}}
