# MUTAG in RDF (Ristoski et al., ISWC 2016), as R-GCN uses it: is a compound mutagenic?
# Each edge type is the predicate of its name. `rdf:type` gives the entities' features.
nodes: [entity, literal]
edges:
  amesTestPositive: [entity, literal]
  charge: [entity, literal]
  chromaberr: [entity, literal]
  chromex: [entity, literal]
  cytogen_ca: [entity, literal]
  cytogen_sce: [entity, literal]
  disjointWith: [entity, entity]
  domain: [entity, entity]
  drosophila_rt: [entity, literal]
  drosophila_slrl: [entity, literal]
  hasAtom: [entity, entity]
  hasBond: [entity, entity]
  hasStructure: [entity, entity]
  inBond: [entity, entity]
  micronuc_f: [entity, literal]
  micronuc_m: [entity, literal]
  mouse_lymph: [entity, literal]
  range: [entity, entity]
  salmonella: [entity, literal]
  salmonella_n: [entity, literal]
  salmonella_reduc: [entity, literal]
  subClassOf: [entity, entity]
data:
  format: rdf
  types:
    entity: {key: bond}
task:
  predict: class
  target: entity
  column: label_mutagenic
  split: {files: {train: trainingSet.tsv, test: testSet.tsv}}
train: {model: halo, width: 16, steps: 4, patience: 30, paths: 0}
