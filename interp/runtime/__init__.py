"""Plans and the interpreter that runs them."""
