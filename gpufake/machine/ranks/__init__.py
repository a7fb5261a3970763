"""How the ranks of a job call collectives, and how those calls meet."""
