"""Matrix multiplication. Direct convolutions run on the same kernel."""
