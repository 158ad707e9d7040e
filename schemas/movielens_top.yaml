# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): the movies that a user rates next.
# benchmarks/ranking.py makes the three files from ratings.csv.
nodes: [user, movie]
edges:
  rates: [user, movie]
data:
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}}}
    rates: {ends: [userId, movieId]}
task:
  predict: link
  target: rates
  split: {files: {train: train.csv, valid: valid.csv, test: test.csv}}
