# MUTAG from TUDataset (Morris et al. 2020; Debnath et al. 1991): is a molecule mutagenic?
nodes:
  atom: {features: 7}
edges:
  bond: {nodes: [atom, atom], symmetric: true, features: 4}
data: {format: tu}
task: {predict: class, split: {folds: 10}}
