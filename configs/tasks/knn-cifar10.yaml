# kNN on CIFAR-10 with a pre-activation ResNet18; needs a GPU, and has not been run in full
format: 2
model:
  class_path: diffopt.tasks.knn.KNN
  init_args:
    solver: {class_path: SoftTopK, init_args: {epsilon: 20.0}}
    optimizer: {lr: 0.002, weight_decay: 0.05}
    k: 9
    encoder: resnet18
    dimensions: 128
data:
  class_path: diffopt.tasks.knn.ImageData
  init_args: {dataset: cifar10, batch_size: 200, shift: 4, flip: true, validation: 0.05}
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 10
