"""What every `Halo` shares."""
