# WordNet of DHNE (Tu et al., AAAI 2018; Bordes et al. 2013): the tail of a head and a relation.
# Each of the two files has one column for each node type.
nodes: [head, relation, tail]
edges:
  fact: [head, relation, tail]
data:
  types:
    fact: {ends: [head, relation, tail]}
task: {predict: link, target: fact, split: {files: {train: train.csv, test: test.csv}, valid: 0.03}}
train:
  decoder: independent
  width: 16
  dropout: 0.0
  lr: 0.04
  epochs: 35
  patience: 15
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  model: halo
  alpha: 1
  steps: 2
  feed: 0.85
  skip: false
