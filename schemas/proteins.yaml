# PROTEINS from TUDataset (Morris et al. 2020; Borgwardt et al. 2005): is a protein an enzyme?
nodes:
  element: {features: 4}
edges:
  near: {nodes: [element, element], symmetric: true}
data: {format: tu}
task: {predict: class, split: {folds: 10}}
train:
  small_graphs: false
  width: 16
  layers: 1
  dropout: 0.2
  norm: batch
  readout: sum
  lr: 0.01
  epochs: 10
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  base: mlp
