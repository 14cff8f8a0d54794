# I-MLE with its adaptive step and the Hamming loss
format: 2
model:
  init_args:
    solver: {class_path: IMLE, init_args: {adaptive: true}}
    loss: HammingLoss
