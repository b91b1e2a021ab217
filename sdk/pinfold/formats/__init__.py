"""The documents that Pinfold signs, stores and sends. Nothing here does I/O."""
