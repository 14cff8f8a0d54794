# Label ranking on the 21 KEBI sets, ten folds each
format: 1
task: label-ranking
note: Every file's integers are read as ranks, as in the published figures. No method is tuned, though blackbox's epsilon was picked on validation rows of glass and vowel.
datasets: [authorship, bodyfat, calhousing, cold, cpu, diau, dtt, elevators, fried, glass, heat, housing, iris,
  pendigits, segment, spo, stock, vehicle, vowel, wine, wisconsin]
folds: 10
methods:
  fenchel-young: {method: fenchel-young}
  perturbed-squared: {method: perturbed-squared}
  entropic: {solver: EntropicOT, solver.epsilon: 0.1, loss: SquaredLoss}
  blackbox: {solver: Blackbox, solver.epsilon: 5.0, loss: SquaredLoss}
  sparsemap: {method: sparsemap}
  gumbel-sinkhorn: {solver: GumbelSinkhorn, loss: FenchelYoungLoss}
  max-margin: {method: max-margin}
  projection: {method: projection}
  projection-kl: {solver: Projection, solver.regularization: kl, loss: SquaredLoss}
  neuralsort: {solver: NeuralSort, loss: PermutationCrossEntropyLoss}
  softsort: {solver: SoftSort, loss: PermutationCrossEntropyLoss}
  sorting-network: {solver: SortingNetwork, loss: PermutationCrossEntropyLoss}
  no-solver: {method: no-solver}
  mlp-fenchel-young: {method: fenchel-young, hidden: [128], optimizer.lr: 0.02, optimizer.weight_decay: 0.1}
  mlp-no-solver: {method: no-solver, hidden: [128], optimizer.lr: 0.02, optimizer.weight_decay: 0.1}
