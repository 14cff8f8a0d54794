# Soft masks against gradual magnitude pruning, with a 784-128-10 network on MNIST
format: 3
task: pruning
note: Every data set here is MNIST, and is named for its sparsity. 99%-tuned trains for 1,000 steps, and the others for 300. Those from 99% on are tuned.
datasets:
  99%-tuned: {data.dataset: mnist, sparsity: 0.99, trainer.max_steps: 1000}
  90%: {data.dataset: mnist, sparsity: 0.9, tuned: false}
  97%: {data.dataset: mnist, sparsity: 0.97, tuned: false}
  99%: {data.dataset: mnist, sparsity: 0.99}
  99.5%: {data.dataset: mnist, sparsity: 0.995}
  2-of-4: {data.dataset: mnist, sparsity: "2:4", tuned: false}
# The untuned data sets take this rate and this penalty, which suit both kinds of mask on validation images.
settings: {trainer.max_steps: 300, optimizer.lr: 0.03, penalty: 0.0002}
seeds: 3
trials: 14
search:
  optimizer.lr: {low: 0.012, high: 0.2, log: true}
  penalty: {low: 0.00005, high: 0.003, log: true}
methods:
  SoftTopK:
    solver.epsilon: 4.0
    search: {solver.epsilon: {low: 0.5, high: 12.0, log: true}}
  sigmoid:
    solver: SigmoidThreshold
    solver.epsilon: 1.0
    search: {solver.epsilon: {low: 1.0, high: 300.0, log: true}}
  straight-through: {solver: Identity}
plain: auto
entrant:
  search: {solver.epsilon: {low: 0.5, high: 12.0, log: true}}
