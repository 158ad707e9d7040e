# MUTAG from TUDataset (Morris et al. 2020; Debnath et al. 1991): is a molecule mutagenic?
nodes:
  atom: {features: 7}
edges:
  bond: {nodes: [atom, atom], symmetric: true, features: 4}
data: {format: tu}
task: {predict: class, split: {folds: 10}}
train:
  small_graphs: false
  width: 16
  layers: 1
  dropout: 0.2
  norm: batch
  readout: sum
  lr: 0.02
  epochs: 30
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  base: mlp
  batch_size: 80
