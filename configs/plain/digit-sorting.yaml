# The logistic loss on all pairs of a sequence's numbers, and a damped one on the adjacent pairs
format: 3
pairwise-logistic:
  solver: null
  loss: RankNetLoss
  search: &rates {optimizer.lr: {low: 0.003, high: 0.03, log: true}}
adjacent-pairs: {solver: null, loss: AdjacentPairsLoss, search: *rates}
