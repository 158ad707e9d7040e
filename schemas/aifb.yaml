# AIFB (Ristoski et al., ISWC 2016), as R-GCN uses it: a person's research group.
# Each edge type is the predicate of its name. `rdf:type` gives the entities' features.
nodes: [entity, literal]
edges:
  abstract: [entity, literal]
  address: [entity, literal]
  allValuesFrom: [entity, entity]
  author: [entity, entity]
  booktitle: [entity, literal]
  carriedOutBy: [entity, entity]
  carriesOut: [entity, entity]
  chapter: [entity, literal]
  dealtWithIn: [entity, entity]
  edition: [entity, literal]
  editor: [entity, entity]
  fax: [entity, literal]
  financedBy: [entity, entity]
  finances: [entity, entity]
  hasProject: [entity, entity]
  head: [entity, entity]
  homepage: [entity, literal]
  howpublished: [entity, literal]
  inverseOf: [entity, entity]
  isAbout: [entity, entity]
  isWorkedOnBy: [entity, entity]
  isbn: [entity, literal]
  journal: [entity, literal]
  member: [entity, entity]
  month: [entity, literal]
  name: [entity, literal]
  note: [entity, literal]
  number: [entity, literal]
  onProperty: [entity, entity]
  pages: [entity, literal]
  phone: [entity, literal]
  photo: [entity, literal]
  projectInfo: [entity, entity]
  publication: [entity, entity]
  publishes: [entity, entity]
  range: [entity, entity]
  series: [entity, literal]
  subClassOf: [entity, entity]
  title: [entity, literal]
  merge_type: [entity, literal]
  type: [entity, literal]
  volume: [entity, literal]
  worksAtProject: [entity, entity]
  year: [entity, literal]
data:
  format: rdf
  types:
    entity: {key: person}
    merge_type: {from: "http://www.aifb.uni-karlsruhe.de/WBS/dvr/owltools/merge/type"}
    type: {from: "http://swrc.ontoware.org/ontology#type"}
task:
  predict: class
  target: entity
  column: label_affiliation
  split: {files: {train: trainingSet.tsv, test: testSet.tsv}}
train: {model: halo, width: 16, paths: 0}
