"""The steady step: finding it in the clock's ledger, and saying where its time and memory go."""
