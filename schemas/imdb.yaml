# IMDB from the Heterogeneous Graph Benchmark (Lv et al., KDD 2021): a movie's genres.
nodes:
  movie: {features: 3489}
  director: {features: 3341}
  actor: {features: 3341}
  keyword:
edges:
  directed_by: [movie, director]
  stars: [movie, actor]
  about: [movie, keyword]
data: {format: hgb}
task: {predict: multilabel, target: movie}
train: {dropout: 0.5, paths: 4}
