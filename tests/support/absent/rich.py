"""Only the lint tools bring rich, but structlog imports it if it can, in every process."""

raise ImportError("the product is tested without rich")
