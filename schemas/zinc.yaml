# ZINC (Irwin et al. 2012; Dwivedi et al. 2020): a molecule's constrained solubility.
nodes: [molecule, atom, ring]
edges:
  part_of: [atom, molecule]
  bond: {nodes: [atom, atom], unordered: true}
  side: {nodes: [ring, atom, atom], unordered: [[1, 2]], cycles: {of: bond, longest: 18}}
operators: {diagonals: false}
data:
  types:
    molecule: {from: molecules.csv, key: molecule}
    atom: {from: atoms.csv.gz, key: atom, features: {type: category}}
    part_of: {from: atoms.csv.gz, ends: [atom, molecule]}
    bond: {from: bonds.csv.gz, ends: [atom1, atom2], features: {order: category}}
task: {predict: number, target: molecule, column: y, split: {column: split}}
train:
  small_graphs: true
  width: 40
  layers: 5
  norm: batch
  loss: absolute
  lr: 0.008
  epochs: 45
