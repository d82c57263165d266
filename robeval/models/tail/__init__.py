"""A model's tail, which is all that follows its last layers, and the logits that a search reads from before it."""
