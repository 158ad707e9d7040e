# Every kind of type at once: a relation within one node type, a symmetric one, and a hyperedge.
nodes:
  author: {features: 334}
  paper: {features: 4231}
  venue:
edges:
  writes: [author, paper]
  cites: {nodes: [paper, paper], features: 3}
  knows: {nodes: [author, author], symmetric: true}
  reviews: {nodes: [author, paper, venue], roles: [reviewer, work, at]}
