# Formula 1 (Ergast): a driver's mean finishing position over the next 60 days.
# The task is RelBench's driver-position (Robinson et al. 2024).
nodes: [driver, constructor, race, session]
edges:
  result: [driver, constructor, race]
  qualifies: [driver, constructor, session]
  standing: [driver, race]
data:
  types:
    driver: {from: drivers.csv, key: driverId, features: {dob: date}}
    race: &race
      {from: races.csv, key: raceId, time: start, columns: {start: "date + coalesce(time, '00:00')::time"}}
    session: # Qualifying is a day before its race.
      {<<: *race, columns: {start: "date + coalesce(time, '00:00')::time - interval 1 day"}}
    result:
      from: results.csv
      ends: [driverId, constructorId, raceId]
      columns: {retired: statusId <> 1}
      features: {grid: number, positionOrder: number, points: number, laps: number, retired: number}
    qualifies: {from: qualifying.csv, ends: [driverId, constructorId, raceId], features: {position: number}}
    standing: {from: driver_standings.csv, ends: [driverId, raceId], features: {position: number, points: number}}
task:
  predict: number
  target: driver
  forecast: {of: result, value: "avg(positionOrder)", within: 60 days}
  # As in RelBench, a race with no time of day counts as held at 00:00.
  trusted: [race, session, result, qualifies, standing]
  split: {by: time, valid: 2005-01-01, test: 2010-01-01}
