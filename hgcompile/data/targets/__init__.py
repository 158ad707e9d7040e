"""What is asked about: labels, the split into parts, and the leaks that a split could hide."""
