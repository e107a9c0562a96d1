"""The boundary to file formats: the table of converters, and the `Source` that each returns."""
