# Ways to train a dependency parser, on the English Web Treebank
format: 2
task: parsing
note: SparseMAP stops after 10 steps, converged or not. Attachment counts punctuation.
datasets: [ud-ewt]
settings: {trainer.max_epochs: 5, trainer.check_val_every_n_epoch: 5}
seeds: 5
trials: all
trial_settings: {trainer.max_epochs: 2, trainer.check_val_every_n_epoch: 2}
search:
  optimizer.lr: [0.004, 0.008, 0.016]
methods:
  gibbs: {}
  perturbed: {solver: {class_path: Perturbed, init_args: {samples: 4}}}
  sparsemap: {solver: {class_path: SparseMAP, init_args: {max_iterations: 10}}}
  max-margin: {solver: null, loss: MaxMarginLoss}
  each-word-alone: {solver: null, loss: CrossEntropyLoss}
