# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): the rating that a user gives a movie.
nodes: [user, movie]
edges:
  rates: [user, movie]
data:
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}, title: text}}
    rates: {from: ratings.csv, ends: [userId, movieId]}
task: {predict: number, target: rates, column: rating}
