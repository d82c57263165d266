"""The vocabulary that every layer shares. Nothing here imports another part of robeval."""

VERSION = "0.1.0"
