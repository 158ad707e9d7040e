"""What every equivariant layer shares."""
