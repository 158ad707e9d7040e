# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): the tag that a user gives a movie.
nodes: [user, movie, tag]
edges:
  rates: [user, movie]
  tags: [user, movie, tag]
data:
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}}}
    tag: {exact_spelling: true} # `Mafia` and `mafia` are two tags, as users typed them.
    rates: {from: ratings.csv, ends: [userId, movieId], features: {rating: number}}
    tags: {from: tags.csv, ends: [userId, movieId, tag]}
task: {predict: link, target: tags, corrupt: tag}
train:
  width: 16
  layers: 1
  dropout: 0.0
  lr: 0.02
  epochs: 60
  patience: 20
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  common_neighbours: true
  negatives: 4
  feed: 0.8
