# The Freebase movies of HeCo (Wang et al., KDD 2021) in HGB's format: a genre, with no features.
nodes: [movie, actor, director, writer]
edges:
  stars: [movie, actor]
  directed_by: [movie, director]
  written_by: [movie, writer]
data:
  format: hgb
  types:
    movie: {from: 0}
    actor: {from: 1}
    director: {from: 2}
    writer: {from: 3}
task: {predict: class, target: movie}
