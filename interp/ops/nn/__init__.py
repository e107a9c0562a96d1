"""The layers of neural networks: softmax, normalisation, attention, recurrences and losses."""
