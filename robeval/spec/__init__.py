"""The vocabulary that every layer shares. Nothing here imports another part of robeval."""

VERSION = "0.3.0"
JSON_SCHEMA = 1  # of what --json prints, which only gains keys
# It rises with each change that may break images which an earlier search left standing.
SEARCH_VERSION = 3
