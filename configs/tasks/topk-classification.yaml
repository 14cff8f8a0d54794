# Classify MNIST through the soft rank of the true class
format: 2
model:
  class_path: diffopt.tasks.topk_classification.TopKClassification
  init_args:
    solver: {class_path: EntropicOT, init_args: {epsilon: 1.0, squash: logistic}}
    loss: {class_path: diffopt.losses.TopKClassificationLoss, init_args: {k: 1}}
    optimizer: {lr: 0.003}
    encoder: mlp
data:
  class_path: diffopt.tasks.topk_classification.ImageData
  init_args: {dataset: mnist, batch_size: 256, least_epoch_steps: 50}
trainer:
  max_epochs: 3
