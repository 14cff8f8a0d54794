# SparseMAP with the Fenchel-Young loss
format: 2
model:
  init_args:
    solver: {class_path: SparseMAP}
    loss: FenchelYoungLoss
