# Ways to train a chain of part-of-speech tags, on the English Web Treebank
format: 2
task: tagging
note: SparseMAP stops after 10 steps, converged or not. The encoder is bidirectional unless a method's name says otherwise.
datasets: [ud-ewt]
settings: {trainer.max_epochs: 4, trainer.check_val_every_n_epoch: 4}
seeds: 6
trials: all
trial_settings: {trainer.max_epochs: 2, trainer.check_val_every_n_epoch: 2}
search:
  optimizer.lr: [0.0075, 0.015, 0.03]
methods:
  gibbs: {}
  perturbed: {solver: {class_path: Perturbed, init_args: {samples: 4}}}
  sparsemap: {solver: {class_path: SparseMAP, init_args: {max_iterations: 10}}}
  max-margin: {solver: null, loss: MaxMarginLoss}
  each-word-alone: {solver: null, loss: CrossEntropyLoss}
  gibbs-left-to-right: {bidirectional: false}
