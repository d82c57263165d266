"""Images and labels from what users have. Images are read on demand, never all at once."""
