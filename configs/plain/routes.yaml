# Costs that are counted or classified, and that a search uses only to predict
format: 3
shortest:
  <<: &counted {solver: null, loss: MaxMarginLoss, baseline: counts}
  count_power: 0.0
  search: {optimizer.lr: null}
counts:
  <<: *counted
  search:
    optimizer.lr: null
    count_power: {low: 0.1, high: 0.8}
similar-trips:
  <<: *counted
  baseline: similar-trips
  search:
    optimizer.lr: null
    count_power: {low: 0.15, high: 1.5, log: true}
    reach: {low: 0.5, high: 8.0, log: true}
next-step:
  solver: null
  loss: MaxMarginLoss
  baseline: next-step
  search:
    optimizer.lr: {low: 0.003, high: 0.1, log: true}
