# PubMed of HNE (Yang et al., TKDE 2020) in HGB's format: which diseases go together.
nodes: [gene, disease, chemical, species]
edges:
  gene_and_gene: {nodes: [gene, gene], symmetric: true}
  gene_causing_disease: [gene, disease]
  disease_and_disease: {nodes: [disease, disease], symmetric: true}
  chemical_in_gene: [chemical, gene]
  chemical_in_disease: [chemical, disease]
  chemical_and_chemical: {nodes: [chemical, chemical], symmetric: true}
  chemical_in_species: [chemical, species]
  species_with_gene: [species, gene]
  species_with_disease: [species, disease]
  species_and_species: {nodes: [species, species], symmetric: true}
data: {format: hgb}
task: {predict: link, target: disease_and_disease}
train:
  width: 16
  layers: 1
  dropout: 0.0
  lr: 0.04
  epochs: 25
  patience: 15
  stop_on: metric
  input_dropout: 0
  weight_decay: 0.0001
  averaging: 0
  common_neighbours: true
