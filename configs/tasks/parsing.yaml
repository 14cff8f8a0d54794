# Dependency trees of the English Web Treebank, by a biaffine parser with exact tree marginals
format: 2
model:
  class_path: diffopt.tasks.parsing.Parsing
  init_args:
    solver: {class_path: Gibbs}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.008, weight_decay: 0.1}
data:
  class_path: diffopt.tasks.parsing.TreeData
  init_args: {dataset: ud-ewt, batch_size: 64, least_epoch_steps: 30}
trainer:
  max_epochs: 8
  gradient_clip_val: 5.0
