"""GEMMs and convolutions of narrow numbers: integers, bfloat16 and block-quantised weights."""
