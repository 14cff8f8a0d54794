# Soft masks against gradual magnitude pruning, with a 784-128-10 network on MNIST
format: 2
task: pruning
note: Every data set here is MNIST, and is named for its sparsity. Only 99%-tuned is tuned, and trains for 1,000 steps.
datasets:
  99%-tuned: {data.dataset: mnist, sparsity: 0.99, trainer.max_steps: 1000, seeds: 3}
  90%: {data.dataset: mnist, sparsity: 0.9, tuned: false}
  97%: {data.dataset: mnist, sparsity: 0.97, tuned: false}
  99%: {data.dataset: mnist, sparsity: 0.99, tuned: false}
  99.5%: {data.dataset: mnist, sparsity: 0.995, tuned: false}
  2-of-4: {data.dataset: mnist, sparsity: "2:4", tuned: false}
settings: {trainer.max_steps: 300}
seeds: 2
trials: 4
search:
  optimizer.lr: {low: 0.007, high: 0.03, log: true}
# The untuned data sets take about the values that validation chose in 99%-tuned.
methods:
  SoftTopK:
    solver.epsilon: 4.0
    optimizer.lr: 0.009
    search: {solver.epsilon: {low: 2.0, high: 8.0, log: true}}
  sigmoid:
    solver: SigmoidThreshold
    solver.epsilon: 1.0
    optimizer.lr: 0.009
    search: {solver.epsilon: {low: 0.5, high: 2.0, log: true}}
  gradual-magnitude: {solver: Hard, optimizer.lr: 0.009}
  straight-through: {solver: Identity, optimizer.lr: 0.009}
