# MovieLens of DHNE (Tu et al., AAAI 2018; Harper and Konstan 2016): a user's tag for a movie.
# Each of the two files has one column for each node type.
nodes: [user, movie, tag]
edges:
  tags: [user, movie, tag]
data:
  types:
    tags: {ends: [user, movie, tag]}
task: {predict: link, target: tags, split: {files: {train: train.csv, test: test.csv}}}
train:
  width: 16
  layers: 1
  dropout: 0.0
  lr: 0.04
  epochs: 25
  patience: 15
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  common_neighbours: true
  feed: 0.85
