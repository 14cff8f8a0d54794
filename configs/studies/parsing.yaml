# Ways to train a dependency parser, on the English Web Treebank
format: 3
task: parsing
note: Attachment counts punctuation. Every method decodes the best tree.
datasets:
  ud-ewt: {methods: [gibbs, each-word-alone]}  # --methods runs the others.
settings: {trainer.max_epochs: 5, trainer.check_val_every_n_epoch: 5}
seeds: 3
trials: 4
search:
  optimizer.lr: {low: 0.003, high: 0.02, log: true}
methods:
  gibbs: {}
  perturbed: {solver: {class_path: Perturbed, init_args: {samples: 4}}}
  sparsemap: {solver: {class_path: SparseMAP, init_args: {max_iterations: 10}}}
  max-margin: {solver: null, loss: MaxMarginLoss}
plain:
  each-word-alone: {solver: null, loss: CrossEntropyLoss, exact_decoding: true}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search: {solver.epsilon: {low: 0.3, high: 3.0, log: true}}
