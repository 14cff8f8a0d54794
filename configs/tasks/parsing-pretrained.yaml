# As `parsing`, over a pretrained encoder that trains too
format: 2
model:
  class_path: diffopt.tasks.parsing.Parsing
  init_args:
    solver: {class_path: Gibbs}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.004, weight_decay: 0.1}
    width: 128
    layers: 1
    encoder: sentence-transformers/all-MiniLM-L12-v2
data:
  class_path: diffopt.tasks.parsing.TreeData
  init_args: {dataset: ud-ewt, batch_size: 32, least_epoch_steps: 100}
trainer:
  max_epochs: 2
  gradient_clip_val: 5.0
