# kNN in 8 dimensions on scikit-learn's digits; no download
format: 2
model:
  class_path: diffopt.tasks.knn.KNN
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 4.0}}
    optimizer: {lr: 0.005}
    k: 5
    encoder: mlp
    dimensions: 8
data:
  class_path: diffopt.tasks.knn.ImageData
  init_args: {dataset: digits, batch_size: 128}
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 3
