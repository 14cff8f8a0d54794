# A left-to-right tagger of the English Web Treebank by teacher forcing; give it a beam loss to train through the beam
format: 2
model:
  class_path: diffopt.tasks.tagging.BeamTagging
  init_args:
    loss: CrossEntropyLoss
    optimizer: {lr: 0.015, weight_decay: 0.1}
data:
  class_path: diffopt.tasks.tagging.TagData
  init_args: {dataset: ud-ewt, batch_size: 64, least_epoch_steps: 20}
trainer:
  max_epochs: 4
  gradient_clip_val: 5.0
