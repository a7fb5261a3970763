"""`gpufake diff`: what changed between two reports of `gpufake run`."""
