# kNN in an embedding that is learned on a frozen ResNet-18's vectors; needs Transformers, and downloads the model
format: 2
model:
  class_path: diffopt.tasks.knn.KNN
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 20.0}}
    optimizer: {lr: 0.003, weight_decay: 0.05}
    k: 9
    encoder: mlp
    dimensions: 64
data:
  class_path: diffopt.tasks.knn.BackboneImageData
  init_args: {dataset: cifar10, batch_size: 200}
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 10
