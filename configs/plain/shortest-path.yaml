# These solve only to predict. The first ranks a map's path above a list of others, and the rest classify its cells.
format: 3
known-paths:
  method: max-margin
  known_paths: true
  search:
    optimizer.lr: &rates {low: 0.005, high: 0.06, log: true}
    loss.margin: {low: 0.1, high: 3.0, log: true}
cell-classifier:
  <<: &cells {solver: null, loss: BinaryCrossEntropyLoss, target: cells, exact_decoding: true}
  context: false
  decoding_power: 1.0
  search:
    optimizer.lr: *rates
    decoding_power: {low: 0.8, high: 1.6}
cell-classifier-with-context:
  <<: *cells
  search:
    optimizer.lr: *rates
    decoding_power: [0.0, 0.5, 1.0]
