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
train: {vote: false, skip: false, dropout: 0.5, weight_decay: 0.003, epochs: 200}
