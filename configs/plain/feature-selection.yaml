# Ways to choose columns with no solver, and the scores of all columns and of none
format: 3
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
  search: {baseline.features: {low: 0.05, high: 1.0, log: true, extend: false}, optimizer.lr: null}
stepwise:
  solver: null
  baseline: Stepwise
  search: {baseline.shrinkage: {low: 0.003, high: 0.3, log: true}, optimizer.lr: null}
all-columns:
  solver: null
  baseline: AllColumns
  privileged: true
  search: {optimizer.lr: null}
no-columns:
  solver: null
  baseline: NoColumns
  search: {optimizer.lr: null}
