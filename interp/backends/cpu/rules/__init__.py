"""How operators become steps. Every module here registers its rules."""
