# PROTEINS from TUDataset (Morris et al. 2020; Borgwardt et al. 2005): is a protein an enzyme?
nodes:
  element: {features: 4}
edges:
  near: {nodes: [element, element], symmetric: true}
data: {format: tu}
task: {predict: class, split: {folds: 10}}
