# A linear ranker of MQ2008's documents, trained on a soft NDCG
format: 2
model:
  class_path: diffopt.tasks.learning_to_rank.LearningToRank
  init_args:
    solver: {class_path: NeuralSort, init_args: {epsilon: 1.0}}
    loss: {class_path: diffopt.losses.NDCGLoss, init_args: {k: 10}}
    optimizer: {lr: 0.02}
data:
  class_path: diffopt.tasks.learning_to_rank.QueryData
  init_args: {dataset: mq2008, batch_size: 64}
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 4
