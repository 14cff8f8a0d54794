# A linear label ranker, on a generated set unless --data.dataset names a KEBI one
format: 2
model:
  class_path: diffopt.tasks.ranking.LabelRanking
  init_args:
    solver: {class_path: Perturbed, init_args: {epsilon: 1.0}}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.1}
data:
  class_path: diffopt.tasks.ranking.LabelRankingData
  init_args: {dataset: generated, batch_size: 256}
trainer:
  max_epochs: -1
  max_steps: 300
  check_val_every_n_epoch: null
  val_check_interval: 50
