# The soft beam and top-k attention on a corpus of WMT's size, given as --data corpus.de
format: 3
task: beam-search
note: Beam 5, epsilon 0.05, the ratio 0.8 and the share 0.2 are those of Xie et al. 2020. The network and schedule are ours.
pretrain:
  width: 1024
  optimizer.lr: 0.001
  data: &corpus {vocabulary: 30000, batch_size: 256, folds: 1000, validation: 0.001}
  trainer.max_epochs: 10
settings:
  width: 1024
  optimizer.lr: 0.0001
  data: *corpus
  trainer.max_epochs: 1
trials: 4
trial_settings: {trainer.max_steps: 2000, trainer.val_check_interval: 1000}
search:
  optimizer.lr: {low: 0.00003, high: 0.0003, log: true}
methods:
  beam-likelihood: {solver: Hard}
  soft-beam:
    solver: {class_path: SoftTopK, init_args: {epsilon: 0.05}}
    through_beam: BeamWeightLoss
    search: {beam_weight: {low: 0.001, high: 1.0, log: true}}
  hard-attention: {solver: Hard, solver_in: attention}
  soft-attention:
    solver: SoftTopK
    solver_in: attention
    search: {solver.epsilon: {low: 0.1, high: 3.0, log: true}}
plain:
  teacher-forcing: {}
