# The Amazon products of GATNE (Cen et al., KDD 2019) in HGB's format, with two undirected relations.
# A training link whose reverse is a test link is held out with it.
nodes: [product]
edges:
  related_0: {nodes: [product, product], symmetric: true}
  related_1: {nodes: [product, product], symmetric: true}
data:
  format: hgb
  types:
    related_0: {from: 0}
    related_1: {from: 1}
task: {predict: link, target: related_0}
train:
  width: 16
  layers: 1
  dropout: 0.0
  lr: 0.02
  epochs: 25
  patience: 15
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  common_neighbours: true
  feed: 0.85
