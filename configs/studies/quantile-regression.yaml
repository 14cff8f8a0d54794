# Least-quantile regression at 50% and 90% on four UCI sets
format: 1
task: quantile-regression
note: The score is that quantile of the absolute test errors, in standard deviations of the target. Lower is better.
datasets:
  concrete-50: {data.dataset: concrete, level: 0.5}
  concrete-90: {data.dataset: concrete, level: 0.9}
  bio-50: {data.dataset: bio, level: 0.5}
  bio-90: {data.dataset: bio, level: 0.9}
  bike-50: {data.dataset: bike, level: 0.5}
  bike-90: {data.dataset: bike, level: 0.9}
  communities-50: {data.dataset: communities, level: 0.5}
  communities-90: {data.dataset: communities, level: 0.9}
folds: 5
select: best
methods:
  entropic: {}
  hard-quantile: {solver: Hard}
  least-squares: {method: no-solver}
