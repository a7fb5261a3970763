"""CuPy 14's dialect. Importing a module here registers its rules."""
