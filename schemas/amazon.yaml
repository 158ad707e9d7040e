# The Amazon products of GATNE (Cen et al., KDD 2019) in HGB's format, with two undirected relations.
# A training link whose reverse is a test link is held out with it.
nodes: [product]
edges:
  related_0: {nodes: [product, product], symmetric: true}
  related_1: {nodes: [product, product], symmetric: true}
data:
  format: hgb
  types:
    related_0: {from: 0}
    related_1: {from: 1}
task: {predict: link, target: related_0}
