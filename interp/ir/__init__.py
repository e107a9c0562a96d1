"""The intermediate representation: dtypes, symbolic dims, types and graphs."""
