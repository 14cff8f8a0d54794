# Ordering five four-digit MNIST numbers, with a short training
format: 1
task: digit-sorting
note: Each run sees 8,000 sequences, a fifth of what the digit-sorting task trains on.
datasets: [mnist]
settings: {data.sequences: [8000, 500, 2000]}
seeds: 3
methods:
  fenchel-young: {}
  projection: {method: projection}
  neuralsort: {solver: NeuralSort, loss: PermutationCrossEntropyLoss}
  softsort: {solver: SoftSort, loss: PermutationCrossEntropyLoss}
  sorting-network: {solver: SortingNetwork, loss: PermutationCrossEntropyLoss}
  entropic: {solver: EntropicOT, solver.epsilon: 0.05, loss: PermutationCrossEntropyLoss}
