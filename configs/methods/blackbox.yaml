# Blackbox with the Hamming loss
format: 2
model:
  init_args:
    solver: {class_path: Blackbox}
    loss: HammingLoss
