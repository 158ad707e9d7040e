"""The parts of a `Model` around its layers."""
