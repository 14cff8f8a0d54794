# The words of Multi30k's English sentences in order, from their bag, trained through the beam
format: 2
model:
  class_path: diffopt.tasks.word_ordering.WordOrdering
  init_args:
    loss: BeamLikelihoodLoss
    optimizer: {lr: 0.01, weight_decay: 0.1}
data:
  class_path: diffopt.tasks.word_ordering.BagData
  init_args: {dataset: multi30k, batch_size: 64, least_epoch_steps: 30}
trainer:
  max_epochs: 5
  gradient_clip_val: 5.0
