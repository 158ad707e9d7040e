# Baseball (Lahman's database): a player's salary next year, in millions of dollars.
nodes: [player, team]
edges:
  paid: [player, team]
  all_star: [player]
  award: [player]
data:
  types:
    player: {from: People.csv, key: playerID, features: {birthYear: date}}
    paid:
      from: Salaries.csv
      ends: [playerID, teamID]
      time: yearID
      columns: {millions: salary / 1e6}
      features: {millions: number}
    all_star: {from: AllstarFull.csv, ends: [playerID], time: yearID, where: yearID <= 2016}
    award: {from: AwardsPlayers.csv, ends: [playerID], time: yearID, where: yearID <= 2016}
task:
  predict: number
  target: player
  forecast: {of: paid, value: "if(count(*) > 0, sum(millions), NULL)", within: 1} # If he is paid.
  split: {by: time, valid: 2013, test: 2015}
train: {loss: absolute}
