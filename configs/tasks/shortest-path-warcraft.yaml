# The Warcraft II maps with the network and settings of Vlastelica et al.; not run on those maps
format: 2
model:
  class_path: diffopt.tasks.shortest_path.ShortestPath
  init_args:
    solver: {class_path: Blackbox, init_args: {epsilon: 20.0}}
    loss: HammingLoss
    optimizer: {lr: 0.0005, schedule: constant}
    encoder: resnet18
data:
  class_path: diffopt.tasks.shortest_path.MapData
  init_args: {dataset: warcraft, batch_size: 70}
trainer:
  max_epochs: 50
