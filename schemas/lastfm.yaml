# LastFM from the Heterogeneous Graph Benchmark (Lv et al., KDD 2021): who listens to whom.
nodes: [user, artist, tag]
edges:
  listens: [user, artist]
  knows: {nodes: [user, user], symmetric: true}
  tagged: [artist, tag]
data: {format: hgb}
task: {predict: link, target: listens}
