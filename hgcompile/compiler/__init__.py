"""Blueprint -> schema -> operators -> wiring -> source text. Nothing here imports torch."""
