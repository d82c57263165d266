"""What is measured without an attack."""
