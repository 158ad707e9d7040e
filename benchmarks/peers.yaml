# The settings of each peer on each set, chosen on validation data.
# A network's are keys of a blueprint's `train` section. Those of boosting are scikit-learn's.
GraphSAGE:
  LastFM: &links
    {width: 32, layers: 2, dropout: 0, degrees: true, embedding_degree: 2, feed: 0.7, negatives: 1,
     lr: 0.02, weight_decay: 0, averaging: 0, epochs: 40, patience: 15, stop_on: metric}
  LastFM-fixed: {<<: *links, feed: 0.85, lr: 0.04, weight_decay: 1.0e-5, epochs: 60, patience: 60}
  amazon-0: &amazon {<<: *links, feed: 0.85, lr: 0.04, weight_decay: 1.0e-5, epochs: 70, patience: 70}
  amazon-1: *amazon
  PubMed: &pubmed {<<: *links, width: 16, lr: 0.04, weight_decay: 1.0e-4}
  GPS: {<<: *links, layers: 1, dropout: 0.2, feed: 0.8, weight_decay: 1.0e-4, epochs: 150, patience: 50}
  MovieLens: {<<: *links, width: 16, feed: 0.85, weight_decay: 1.0e-5, epochs: 70, patience: 30}
  wordnet: {<<: *links, width: 16, feed: 0.85, lr: 0.04, weight_decay: 1.0e-4, epochs: 30}
  tags: {<<: *links, width: 16, weight_decay: 1.0e-4, epochs: 60, patience: 20}
  ratings: &labels
    {width: 16, layers: 1, dropout: 0, degrees: true, embedding_degree: 20, feed: 0, lr: 0.04,
     weight_decay: 1.0e-4, averaging: 0.8, epochs: 80, patience: 20, stop_on: metric}
  Chinook: {<<: *labels, width: 32, layers: 4, feed: 0.5, averaging: 0, epochs: 60, patience: 20,
            lr: 0.02, vote: false}
GraphSAGE, ordered:
  PubMed: *pubmed
GIN:
  MUTAG: &graphs
    {width: 16, layers: 3, dropout: 0.2, readout: sum, batch_size: 64, lr: 0.01,
     weight_decay: 1.0e-4, averaging: 0, epochs: 25, patience: 25, stop_on: loss}
  PROTEINS: {<<: *graphs, layers: 2, epochs: 15}
gradient boosting:
  ratings: &trees {learning_rate: 0.1, max_leaf_nodes: 15, min_samples_leaf: 20, l2_regularization: 1}
  F1: *trees
  tags: {<<: *trees, max_leaf_nodes: 4}
  Chinook: *trees
