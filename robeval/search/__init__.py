"""The search for examples: the probe, the judge, the loops that attacks share, and the attacks."""
