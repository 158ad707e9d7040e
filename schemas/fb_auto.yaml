# FB-AUTO of HypE (Fatemi et al., IJCAI 2020): facts about cars, with two, four or five entities.
nodes: [entity]
edges:
  engine: [entity, entity, entity, entity]
  exterior_color: [entity, entity]
  generation: [entity, entity]
  make: [entity, entity]
  plant: [entity, entity]
  model: [entity, entity, entity, entity, entity]
  privately_owned_vehicle: [entity, entity]
  us_fuel_economy: [entity, entity]
operators: {diagonals: false, max_shared: 1}
data:
  format: facts
  types:
    plant: {from: manufacturing_plant_model_relationship}
task:
  predict: link
  target: [engine, exterior_color, generation, make, plant, model, privately_owned_vehicle,
           us_fuel_economy]
  corrupt: all
