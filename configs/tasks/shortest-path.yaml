# Terrain costs from paths alone, on generated 12 x 12 maps
format: 2
model:
  class_path: diffopt.tasks.shortest_path.ShortestPath
  init_args:
    solver: {class_path: Perturbed, init_args: {epsilon: 0.1, samples: 10}}
    loss: FenchelYoungLoss
    optimizer: {lr: 0.02}
data:
  class_path: diffopt.tasks.shortest_path.MapData
  init_args: {dataset: generated, batch_size: 70, least_epoch_steps: 50}
trainer:
  max_epochs: 3
