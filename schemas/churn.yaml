# A made-up grocer, in generated tables. Which customers will order nothing in the next 30 days?
nodes: [customer, courier]
edges:
  order: [customer, courier]
data:
  path: churn
  types:
    customer: {from: customers.csv, key: id, time: joined, features: {plan: category}}
    order:
      from: orders.csv
      ends: [customer, courier]
      time: date
      features: {total: number, days_late: number}
task:
  predict: class
  target: customer
  forecast: {of: order, value: "count(*) = 0", within: 30 days, every: 14 days, active: 90 days}
  split: {by: time, valid: 2024-04-01, test: 2024-08-01}
