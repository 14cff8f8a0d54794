# Further training through the beam, against further teacher forcing, on Multi30k
format: 2
task: beam-search
datasets: [multi30k]
pretrain: {self_normalise: 0.1, trainer.check_val_every_n_epoch: 5}
settings: {self_normalise: 0.1, optimizer.lr: 0.0003, trainer.max_steps: 150, trainer.val_check_interval: 150}
note: Every method takes 150 more steps from a model whose logits are trained to be nearly normalised.
seeds: 3
trials: all
search:
  optimizer.lr: [0.00003, 0.0002, 0.001]
methods:
  teacher-forcing: {}
  beam-likelihood:
    solver: Hard
    through_beam: BeamLikelihoodLoss
    raw_scores: true
    teacher_forcing: 0.0
    beam_weight: 1.0
  beam-likelihood-in-turns:
    solver: Hard
    through_beam: BeamLikelihoodLoss
    raw_scores: true
    teacher_forcing: 0.5
    beam_weight: 0.1
