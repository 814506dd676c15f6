"""The ranker: candidate generation, one module per signal, the scoring network, and explanations."""
