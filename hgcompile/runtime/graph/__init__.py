"""A checked graph, and the index plans that layers ask of it."""
