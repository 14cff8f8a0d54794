# Ordering five four-digit MNIST numbers, with a network that reads each number whole
format: 2
task: digit-sorting
note: Only softsort-by-digit is told where the digits lie. The whole-number network and its learning rate were picked with SoftSort on validation images.
datasets:
  mnist:  # These fit an hour, and --methods runs the others.
    methods: [softsort, neuralsort, fenchel-young, entropic, softsort-by-digit]
settings:
  reads: numbers
  optimizer.lr: 0.01
  data.batch_size: 32
  data.sequences: [96000, 2000, 10000]
  trainer.val_check_interval: 1.0
seeds: 4
trials: all
trial_settings: {data.sequences: [12000, 2000, 0]}
methods:
  softsort:
    solver: SoftSort
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: [0.1, 0.3, 1.0]}
  neuralsort:
    solver: NeuralSort
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: [0.3, 1.0, 3.0]}
  fenchel-young:
    search: {solver.epsilon: [0.1, 0.3, 1.0]}
  entropic:
    solver: EntropicOT
    solver.squash: logistic
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: [0.003, 0.015, 0.075]}
  softsort-by-digit:
    reads: digits
    solver: SoftSort
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: [0.1, 0.3, 1.0]}
  projection:
    method: projection
    search: {solver.epsilon: [0.1, 0.3, 1.0]}
  sorting-network:
    solver: SortingNetwork
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: [0.03, 0.1, 0.3]}
