# JF17K (Wen et al., IJCAI 2016), as HypE splits it. Its 327 relations are nodes, and each number of
# entities is an edge type.
nodes: [relation, entity]
edges:
  fact_2: [relation, entity, entity]
  fact_3: [relation, entity, entity, entity]
  fact_4: [relation, entity, entity, entity, entity]
  fact_5: [relation, entity, entity, entity, entity, entity]
  fact_6: [relation, entity, entity, entity, entity, entity, entity]
operators: {diagonals: false, max_shared: 1}
data: {format: facts}
task: {predict: link, target: [fact_2, fact_3, fact_4, fact_5, fact_6], corrupt: all}
