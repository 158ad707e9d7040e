# MovieLens ml-latest-small (GroupLens; Harper and Konstan 2015): of the users who rated a movie in
# the last 90 days, who will rate one in the next 30?
nodes: [user, movie]
edges:
  rates: [user, movie]
data:
  types:
    rates: {from: ratings.csv, ends: [userId, movieId], time: timestamp, features: {rating: number}}
task:
  predict: class
  target: user
  forecast: {of: rates, value: "count(*) > 0", within: 30 days, active: 90 days}
  split: {by: time, valid: 2012-01-01, test: 2015-01-01}
