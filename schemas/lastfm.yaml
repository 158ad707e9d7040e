# LastFM from the Heterogeneous Graph Benchmark (Lv et al., KDD 2021): who listens to whom.
nodes: [user, artist, tag]
edges:
  listens: [user, artist]
  knows: {nodes: [user, user], symmetric: true}
  tagged: [artist, tag]
data: {format: hgb}
task: {predict: link, target: listens, negatives: two_hop}
train:
  width: 32
  layers: 1
  dropout: 0.2
  lr: 0.03
  epochs: 45
  patience: 15
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  common_neighbours: true
  feed: 0.85
