"""Case generators, one module a family. Importing a module adds its operations to the table."""
