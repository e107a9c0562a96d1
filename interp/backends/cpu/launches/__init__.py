"""What rules share to make steps: blocking, packed weights, windows and epilogues."""
