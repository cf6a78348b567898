"""The PyTorch programs that the peers run. Only jobs import these, never the suite."""
