# Ways to train a chain of part-of-speech tags, on the English Web Treebank
format: 3
task: tagging
note: The encoder is bidirectional unless a method's name says otherwise.
datasets:
  ud-ewt: {methods: [gibbs, perturbed, max-margin, each-word-alone]}  # --methods runs the others.
settings: {trainer.max_epochs: 4, trainer.check_val_every_n_epoch: 4}
seeds: 3
trials: 4
search:
  optimizer.lr: {low: 0.003, high: 0.025, log: true}
methods:
  gibbs: {}
  perturbed: {solver: {class_path: Perturbed, init_args: {samples: 4}}}
  sparsemap: {solver: {class_path: SparseMAP, init_args: {max_iterations: 10}}}
  max-margin: {solver: null, loss: MaxMarginLoss}
  gibbs-left-to-right: {bidirectional: false}
plain:
  each-word-alone: {solver: null, loss: CrossEntropyLoss}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search: {solver.epsilon: {low: 0.3, high: 3.0, log: true}}
