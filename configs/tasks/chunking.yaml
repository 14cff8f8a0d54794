# The chunks of CoNLL-2000 from words and their parts of speech, by a bidirectional LSTM and a CRF
format: 2
model:
  class_path: diffopt.tasks.tagging.Tagging
  init_args:
    solver: {class_path: Gibbs}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.01, weight_decay: 0.1}
    layers: 2
data:
  class_path: diffopt.tasks.tagging.TagData
  init_args: {dataset: conll2000, features: [2], batch_size: 32, least_epoch_steps: 20}
trainer:
  max_epochs: 6
  gradient_clip_val: 5.0
