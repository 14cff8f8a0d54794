# German to English on Multi30k by teacher forcing; give it a solver to train through the beam
format: 2
model:
  class_path: diffopt.tasks.beam_search.Translation
  init_args:
    loss: {class_path: torch.nn.CrossEntropyLoss, init_args: {label_smoothing: 0.1}}
    optimizer: {lr: 0.003, weight_decay: 0.05}
data:
  class_path: diffopt.tasks.beam_search.TextData
  init_args: {dataset: multi30k, batch_size: 64, least_epoch_steps: 30}
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
  check_val_every_n_epoch: 1
