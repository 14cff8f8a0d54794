# Part-of-speech tags of the English Web Treebank, by a bidirectional LSTM and a CRF
format: 2
model:
  class_path: diffopt.tasks.tagging.Tagging
  init_args:
    solver: {class_path: Gibbs}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.015, weight_decay: 0.1}
data:
  class_path: diffopt.tasks.tagging.TagData
  init_args: {dataset: ud-ewt, batch_size: 64, least_epoch_steps: 20}
trainer:
  max_epochs: 5
  gradient_clip_val: 5.0
