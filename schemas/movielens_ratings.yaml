# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): the rating that a user gives a movie.
nodes: [user, movie]
edges:
  rates: [user, movie]
data:
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}, title: text}}
    rates: {from: ratings.csv, ends: [userId, movieId]}
task: {predict: number, target: rates, column: rating}
train:
  width: 16
  layers: 1
  dropout: 0.2
  lr: 0.04
  epochs: 150
  patience: 20
  stop_on: metric
  input_dropout: 0.5
  weight_decay: 0.0001
  averaging: 0.8
  feed: 0.3
  paths: 0
