# DBLP from the Heterogeneous Graph Benchmark (Lv et al., KDD 2021): an author's research area.
nodes:
  author: {features: 334}
  paper: {features: 4231}
  term: {features: 50}
  venue:
edges:
  writes: [author, paper]
  mentions: [paper, term]
  appears_in: [paper, venue]
data: {format: hgb}
task: {predict: class, target: author}
train:
  features: [author, paper]
  input_dropout: 0.8
  dropout: 0.5
  weight_decay: 0.003
  vote: false
  epochs: 200
  stop_on: loss
  layers: 3 # E-HGN
  steps: 4 # HALO
  skip: false # HALO
  paths: 4
