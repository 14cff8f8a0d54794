# Label ranking on the 21 KEBI sets, ten folds each
format: 1
task: label-ranking
note: Every file's integers are read as ranks, as in the published figures. Nothing is tuned inside a fold. The learning rates and each set's weight decay, which all methods share, were picked once on validation rows.
datasets:
  authorship: &few-rows {optimizer.weight_decay: 0.2}
  bodyfat: &noisy {optimizer.weight_decay: 1.0}
  calhousing:
  cold: *noisy
  cpu:
  diau: *noisy
  dtt: *noisy
  elevators:
  fried:
  glass:
  heat: *noisy
  housing:
  iris:
  pendigits:
  segment:
  spo: *noisy
  stock:
  vehicle:
  vowel:
  wine: *few-rows
  wisconsin: *few-rows
settings: {optimizer.lr: 0.3, data.batch_size: 128, data.validation: 0.05}
folds: 10
methods:
  fenchel-young: {method: fenchel-young}
  perturbed-squared: {method: perturbed-squared}
  entropic: {solver: EntropicOT, solver.epsilon: 0.1, loss: SquaredLoss}
  blackbox: {solver: Blackbox, solver.epsilon: 5.0, loss: SquaredLoss}
  sparsemap: {method: sparsemap}
  gumbel-sinkhorn: {solver: GumbelSinkhorn, loss: FenchelYoungLoss}
  max-margin: {method: max-margin}
  projection: {solver: Projection, loss: SquaredLoss}
  projection-kl: {solver: Projection, solver.regularization: kl, loss: SquaredLoss}
  neuralsort: {solver: NeuralSort, loss: PermutationCrossEntropyLoss}
  softsort: {solver: SoftSort, loss: PermutationCrossEntropyLoss}
  sorting-network: {solver: SortingNetwork, loss: PermutationCrossEntropyLoss}
  no-solver: {method: no-solver}
  mlp-fenchel-young: {method: fenchel-young, hidden: [256], dropout: 0.2, optimizer.lr: 0.05}
  mlp-no-solver: {method: no-solver, hidden: [256], dropout: 0.2, optimizer.lr: 0.05}
