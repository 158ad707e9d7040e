# Generated sample data.
name: club
nodes: [person, place]
edges: {visits: [person, place]}
data:
  types:
    person:
      from: people.csv
      key: id
      features: {age: number, town: category, likes: {split: "|"}, note: text, joined: date}
    visits: {from: visits.csv, ends: [person, place], features: {hours: number}}
task: {predict: class, target: person, column: team}
train: {width: 4, epochs: 4, embedding_degree: 0}
