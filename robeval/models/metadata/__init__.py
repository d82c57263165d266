"""What an export says of itself, in its own metadata or in the files beside it."""
