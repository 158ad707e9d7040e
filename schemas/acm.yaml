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
train: {weight_decay: 0.01, stop_on: loss, patience: 25}
