"""`iconcap-edge serve`. Private as Python code; docs/exhibit.md has its public routes."""
