# Choose 10 columns of ISOLET and COIL-20, and 20 pixels of MNIST
format: 3
task: feature-selection
note: Every method is scored by the same refit on its exact columns. Trials hold out a fifth of the training rows; the final run chooses on all of them.
datasets:
  isolet: {seeds: 3}
  coil20: {seeds: 3, trainer.max_steps: 400}
  mnist: {seeds: 3, k: 20, trainer.max_steps: 500}
settings: {data.validation: 0.0}
trials: 6
trial_settings: {data.validation: 0.2}
methods:
  soft-topk:
    search: {optimizer.lr: {low: 0.002, high: 0.02, log: true}}
plain:
  concrete:
    solver: null
    baseline: Concrete
    search: {baseline.speed: {low: 30.0, high: 300.0, log: true}}
  group-lasso:
    solver: null
    baseline: GroupLasso
    search: {baseline.penalty: {low: 0.003, high: 0.3, log: true}}
  forest:
    solver: null
    baseline: ForestImportance
    baseline.rounds: 3
    search: {baseline.features: {low: 0.05, high: 1.0, log: true, extend: false}}
  stepwise:
    solver: null
    baseline: Stepwise
    search: {baseline.shrinkage: {low: 0.003, high: 0.3, log: true}}
  all-columns: {solver: null, baseline: AllColumns, privileged: true}
  no-columns: {solver: null, baseline: NoColumns}
entrant:
  search: {solver.epsilon: {low: 0.1, high: 10.0, log: true}}
