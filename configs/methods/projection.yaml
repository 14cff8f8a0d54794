# Projection with the Fenchel-Young loss
format: 2
model:
  init_args:
    solver: {class_path: Projection}
    loss: FenchelYoungLoss
