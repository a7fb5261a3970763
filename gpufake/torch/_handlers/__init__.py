"""Operators that need more than a rule. Importing a module here registers its handlers."""
