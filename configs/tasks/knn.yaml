# kNN on MNIST with a small convolutional encoder
format: 2
model:
  class_path: diffopt.tasks.knn.KNN
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 20.0}}
    optimizer: {lr: 0.003, weight_decay: 0.05}
    k: 9
    encoder: conv
    dimensions: 64
data:
  class_path: diffopt.tasks.knn.ImageData
  init_args: {dataset: mnist, batch_size: 200, shift: 2, warp: 0.15, validation: 0.02}
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 10
