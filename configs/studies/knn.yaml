# kNN through every top-k solver, on scikit-learn's digits and on MNIST
format: 3
task: knn
note: MNIST is not tuned. Its schedule and augmentation were picked with SoftTopK on validation images.
datasets:  # --methods runs the others.
  digits:
    encoder: mlp
    data: {shift: 0, warp: 0.0, batch_size: 128, validation: 0.15}
    trainer.check_val_every_n_epoch: 20
    methods: [SoftTopK, EntropicOT, Perturbed, NeuralSort, cross-entropy, contrastive, raw-pixels, support-vectors, forest, commonest-class]
  mnist:
    trainer: {max_epochs: 4, check_val_every_n_epoch: 4}
    methods: [SoftTopK, cross-entropy, contrastive, raw-pixels]
    tuned: false
seeds: 3
trials: 6
search:
  optimizer.lr: {low: 0.002, high: 0.02, log: true}
  solver.epsilon: {low: 3.0, high: 100.0, log: true}
methods:
  SoftTopK: {}
  EntropicOT:
    solver: EntropicOT
    solver.epsilon: 0.1
    solver.squash: logistic
    search: {solver.epsilon: {low: 0.02, high: 0.5, log: true}}
  Perturbed: {solver: Perturbed, solver.epsilon: 10.0, solver.samples: 16}
  Projection: {solver: Projection, solver.epsilon: 40.0}
  NeuralSort: {solver: NeuralSort, solver.epsilon: 40.0}
  SoftSort: {solver: SoftSort, solver.epsilon: 10.0}
  SortingNetwork:
    solver: SortingNetwork
    solver.epsilon: 1.0
    solver.network: bitonic
    search: {solver.epsilon: {low: 0.2, high: 5.0, log: true}}
  IteratedSoftmax:
    solver: IteratedSoftmax
    solver.epsilon: 1.0
    search: {solver.epsilon: {low: 0.2, high: 1.0, log: true}}
  SigmoidThreshold: {solver: SigmoidThreshold, solver.epsilon: 10.0}
plain:
  cross-entropy:
    solver: null
    loss: CrossEntropyLoss
    objective: classes
    search: {optimizer.weight_decay: {low: 0.05, high: 5.0, log: true}}
  contrastive: {solver: null, loss: CrossEntropyLoss}
  raw-pixels:
    encoder: pixels
    trainer.max_epochs: 0
    search: {optimizer.lr: null, k: [1, 2, 3, 5, 9, 15]}
  support-vectors:
    estimator: sklearn.svm.SVC
    search: {estimator.C: {low: 0.5, high: 100.0, log: true}}
  forest:
    estimator: sklearn.ensemble.RandomForestClassifier
    search: {estimator.max_features: [sqrt, log2], estimator.min_samples_leaf: [1, 2, 4]}
  commonest-class: {estimator: sklearn.dummy.DummyClassifier, estimator.strategy: most_frequent}
