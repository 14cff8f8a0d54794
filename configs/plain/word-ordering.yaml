# Teacher forcing, whose steps are several times cheaper than those through the beam
format: 3
teacher-forcing:
  solver: null
  loss: CrossEntropyLoss
  search: &rates {optimizer.lr: {low: 0.003, high: 0.02, log: true}}
longer-teacher-forcing:
  solver: null
  loss: CrossEntropyLoss
  trainer.max_epochs: 15
  search:
    <<: *rates
    self_normalise: [0.0, 0.1]
    normalisation: [0.0, 0.5]
