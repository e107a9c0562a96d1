"""A model as one self-contained web page."""
