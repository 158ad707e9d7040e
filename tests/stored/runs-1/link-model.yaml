
nodes: [user, item]
edges: {rates: [user, item]}
data:
  path: .
  types:
    user: {from: users.csv, key: id, features: {age: number}}
    item: {from: items.csv, key: id, features: {kind: category, title: text}}
    rates: {from: rates.csv, ends: [user, item], time: day, features: {hour: number}}

task: {predict: link, target: rates}
train: {width: 4}
