# Ordering five four-digit MNIST numbers, with a network that reads each number whole
format: 3
task: digit-sorting
note: The whole-number network and its learning rate were picked with SoftSort on validation images. Only the short training is tuned, and the long one takes its epsilons, with one learning rate for all methods. Only softsort-by-digit is told where the digits lie.
datasets:  # --methods runs the others.
  short:
    data.dataset: mnist
    data.sequences: [16000, 2000, 4000]
    methods: [softsort, neuralsort, entropic, entropic-unsquashed, pairwise-logistic, adjacent-pairs]
  long:
    data.dataset: mnist
    data.sequences: [96000, 2000, 10000]
    methods: [softsort, neuralsort, entropic-unsquashed, pairwise-logistic, adjacent-pairs]
    tuned: false
settings: {reads: numbers, optimizer.lr: 0.01, data.batch_size: 32, trainer.val_check_interval: 1.0}
seeds: 3
trials: 5
methods:
  softsort:
    solver: SoftSort
    solver.epsilon: 1.2
    loss: PermutationCrossEntropyLoss
    search: &around-one {solver.epsilon: {low: 0.3, high: 5.0, log: true}}
  neuralsort:
    solver: NeuralSort
    solver.epsilon: 2.5
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: {low: 1.0, high: 15.0, log: true}}
  entropic:
    solver: EntropicOT
    solver.squash: logistic
    solver.epsilon: 0.1
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: {low: 0.03, high: 0.3, log: true}}
  entropic-unsquashed:
    solver: EntropicOT
    solver.squash: none
    solver.epsilon: 0.6
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: {low: 0.1, high: 1.5, log: true}}
  fenchel-young: {search: *around-one}
  softsort-by-digit: {reads: digits, solver: SoftSort, loss: PermutationCrossEntropyLoss, search: *around-one}
  projection: {method: projection, search: *around-one}
  sorting-network:
    solver: SortingNetwork
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: {low: 0.03, high: 0.5, log: true}}
plain: auto
entrant: {losses: [PermutationCrossEntropyLoss, FenchelYoungLoss, SquaredLoss]}
