"""Ways to see what was built and to prove it right: `hgcompile verify` and `hgcompile report`."""
