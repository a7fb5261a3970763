"""Case generators for the families of ATen rules. Each module registers its own."""
