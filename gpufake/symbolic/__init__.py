"""Sizes that may be symbols, and the questions that rules may ask about them."""
