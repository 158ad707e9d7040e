
nodes: [user, item, tag]
edges:
  rates: [user, item]
  tags: {nodes: [user, item, tag], roles: [who, what, word]}
  knows: {nodes: [user, user], symmetric: true}
data:
  path: .
  types:
    user: {from: users.csv, key: id, features: {age: number}}
    item: {from: items.csv, key: id, features: {kind: category, title: text}}
    rates: {from: rates.csv, ends: [user, item], time: day, features: {hour: number}}
    tags: {from: tags.csv, ends: [user, item, tag]}
    knows: {from: knows.csv, ends: [a, b]}

task: {predict: multilabel, target: user, column: tastes, separator: '|'}
train: {width: 4}
