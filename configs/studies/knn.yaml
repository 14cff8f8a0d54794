# kNN through every top-k solver, on scikit-learn's digits and on MNIST
format: 1
task: knn
note: No method is tuned. The schedule and augmentation were picked with SoftTopK on validation images. MNIST takes four of the methods, to fit an hour.
datasets:
  digits:
    encoder: mlp
    data: {shift: 0, warp: 0.0, batch_size: 128, validation: 0.05}
    trainer.check_val_every_n_epoch: 4
  mnist:
    methods: [SoftTopK, NeuralSort, cross-entropy, raw-pixels]
seeds: 3
methods:
  SoftTopK: {}
  EntropicOT: {solver: EntropicOT, solver.epsilon: 0.1}
  Perturbed: {solver: Perturbed, solver.epsilon: 10.0, solver.samples: 16}
  Projection: {solver: Projection, solver.epsilon: 40.0}
  NeuralSort: {solver: NeuralSort, solver.epsilon: 40.0}
  SoftSort: {solver: SoftSort, solver.epsilon: 10.0}
  SortingNetwork: {solver: SortingNetwork, solver.epsilon: 1.0, solver.network: bitonic}
  IteratedSoftmax: {solver: IteratedSoftmax, solver.epsilon: 1.0}
  SigmoidThreshold: {solver: SigmoidThreshold, solver.epsilon: 10.0}
  cross-entropy: {solver: null, loss: CrossEntropyLoss, objective: classes}
  raw-pixels: {encoder: pixels, trainer.max_epochs: 0}
