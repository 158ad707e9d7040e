# Formula 1 (Ergast): where a driver finishes, in races later than any that training saw.
# Every feature is known when the cars stand on the grid. A result takes its time from its race.
nodes: [driver, constructor, race, circuit]
edges:
  result: [driver, constructor, race]
  qualifies: [driver, constructor, race]
  held_at: [race, circuit]
data:
  types:
    driver: {from: drivers.csv, key: driverId, features: {dob: date, nationality: category}}
    constructor: {from: constructors.csv, key: constructorId, features: {nationality: category}}
    race: {from: races.csv, key: raceId, time: date, features: {year: number, round: number}}
    result: {from: results.csv, ends: [driverId, constructorId, raceId], features: {grid: number}}
    qualifies:
      from: qualifying.csv
      ends: [driverId, constructorId, raceId]
      features: {position: number}
    held_at: {from: races.csv, ends: [raceId, circuitId]}
task:
  predict: number
  target: result
  column: positionOrder
  trusted: [race, result, qualifies] # The race and its qualifying are known on the grid.
  known_after: 0 days
  split: {by: time, valid: 0.1, test: 0.1}
train:
  width: 16
  layers: 1
  dropout: 0.0
  lr: 0.02
  epochs: 100
  patience: 40
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0.9
  feed: 0.9
