"""What an example may see, and the graphs that show a model just that."""
