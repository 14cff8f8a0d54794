# Ordering 3, 5, 7, 9 and 15 four-digit MNIST numbers
format: 3
task: digit-sorting
note: The lengths are those of Grover et al. 2019. The network reads each number whole, as theirs does, but it and the schedule are ours.
datasets:
  length-3: {data.dataset: mnist, data.length: 3}
  length-5: {data.dataset: mnist, data.length: 5}
  length-7: {data.dataset: mnist, data.length: 7}
  length-9: {data.dataset: mnist, data.length: 9}
  length-15: {data.dataset: mnist, data.length: 15}
settings: {reads: numbers, width: 32, data.batch_size: 64, data.shift: 2, data.sequences: [1000000, 2000, 10000]}
seeds: 5
trials: 8
trial_settings: {data.sequences: [100000, 2000, 10000]}
search:
  optimizer.lr: {low: 0.001, high: 0.02, log: true}
  solver.epsilon: {low: 0.1, high: 10.0, log: true}
methods:
  fenchel-young: {}
  neuralsort: {solver: NeuralSort, loss: PermutationCrossEntropyLoss}
  softsort: {solver: SoftSort, loss: PermutationCrossEntropyLoss}
  sorting-network: {solver: SortingNetwork, loss: PermutationCrossEntropyLoss}
  entropic:
    solver: EntropicOT
    solver.squash: logistic
    loss: PermutationCrossEntropyLoss
    search: {solver.epsilon: {low: 0.002, high: 0.2, log: true}}
plain:
  pairwise-logistic: {solver: null, loss: RankNetLoss}
  adjacent-pairs: {solver: null, loss: AdjacentPairsLoss}
