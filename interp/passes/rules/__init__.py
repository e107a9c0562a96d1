"""The rules of `recognise`, by subject."""
