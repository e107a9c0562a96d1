"""Programs: their records, lowering to them, the memory plan, the verifier and the encoding."""
