# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): the tag that a user gives a movie.
nodes: [user, movie, tag]
edges:
  rates: [user, movie]
  tags: [user, movie, tag]
data:
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}}}
    rates: {from: ratings.csv, ends: [userId, movieId], features: {rating: number}}
    tags: {from: tags.csv, ends: [userId, movieId, tag]}
task: {predict: link, target: tags, corrupt: tag}
