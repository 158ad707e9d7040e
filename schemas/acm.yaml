# ACM from the Heterogeneous Graph Benchmark (Lv et al., KDD 2021): a paper's research area.
nodes:
  paper: {features: 1902}
  author: {features: 1902}
  subject: {features: 1902}
  term:
edges:
  cites: [paper, paper]
  written_by: [paper, author]
  filed_under: [paper, subject]
  mentions: [paper, term]
data:
  format: hgb
  types:
    cites: {from: paper-cite-paper}
task: {predict: class, target: paper}
# These suit E-HGN. For HALO, take `weight_decay: 0.0003` and `input_dropout: 0.5`.
train:
  weight_decay: 0.01
  input_dropout: 0.3
  stop_on: loss
  patience: 25
  embeddings: []
  label_smoothing: 0.1
