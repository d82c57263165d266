"""The named attacks. Each is a function of a probe, and of the parameters that `spec.methods` declares."""
