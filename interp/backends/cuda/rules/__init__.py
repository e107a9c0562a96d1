"""How each operator that has a device form becomes steps."""
