"""The vocabulary that every layer shares. Nothing here imports another part of robeval."""

VERSION = "0.2.0"
# It rises with each change that may break images which an earlier search left standing.
SEARCH_VERSION = 2
