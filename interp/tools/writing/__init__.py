"""Writers of a run's results, in the formats that `-o` takes."""
