# A made-up shop, in generated tables. What is each customer's hobby?
nodes: [customer, product, store]
edges:
  buys: [customer, product, store] # A hyperedge: who bought what, and where.
  knows: {nodes: [customer, customer], symmetric: true}
data:
  path: shop
  types: # `store` has no table: it is the ids that purchases mention.
    customer: {from: customers.csv, key: id, features: {age: number, region: category}}
    product: {from: products.csv, key: id, features: {department: category, price: number}}
    buys: {from: purchases.csv, ends: [customer, product, store], features: {quantity: number}}
    knows: {from: friends.csv, ends: [customer, friend]}
task: {predict: class, target: customer, column: hobby}
