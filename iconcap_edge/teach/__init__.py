"""`iconcap-edge teach`. Private as Python code. docs/collections.md explains the method."""
