# As `tagging`, over a pretrained encoder that trains too
format: 2
model:
  class_path: diffopt.tasks.tagging.Tagging
  init_args:
    solver: {class_path: Gibbs}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.005, weight_decay: 0.1}
    encoder: sentence-transformers/all-MiniLM-L6-v2
data:
  class_path: diffopt.tasks.tagging.TagData
  init_args: {dataset: ud-ewt, batch_size: 32, least_epoch_steps: 50}
trainer:
  max_epochs: 2
  gradient_clip_val: 5.0
