"""The primitives that generated code calls. `plain` defines them; read that first."""
