"""The default method: four levels of search, and the audit that decides which image gets which."""
