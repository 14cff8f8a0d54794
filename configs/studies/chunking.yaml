# A CRF against deciding each word alone, on the chunks of CoNLL-2000
format: 3
task: chunking
note: The inputs are the words and the parts of speech that come with the data. A tenth of the training sentences validate.
datasets:
  conll2000: {methods: [gibbs, each-word-within-scheme]}  # --methods runs the other.
settings: {trainer.check_val_every_n_epoch: 6}
seeds: 3
methods:
  gibbs: {}
plain:
  each-word-within-scheme: {solver: null, loss: CrossEntropyLoss}
  each-word-alone: {solver: null, loss: CrossEntropyLoss, keep_scheme: false}
entrant:
  losses: [FenchelYoungLoss, HammingLoss]
  search: {solver.epsilon: {low: 0.3, high: 3.0, log: true}}
