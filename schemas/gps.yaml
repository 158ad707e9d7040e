# GPS of DHNE (Tu et al., AAAI 2018; Zheng et al. 2010): what a user does at a location.
# Each of the two files has one column for each node type.
nodes: [user, location, activity]
edges:
  does: [user, location, activity]
data:
  types:
    does: {ends: [user, location, activity]}
task: {predict: link, target: does, split: {files: {train: train.csv, test: test.csv}}}
train:
  decoder: independent
  width: 32
  layers: 2
  dropout: 0.0
  lr: 0.02
  epochs: 150
  patience: 50
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
