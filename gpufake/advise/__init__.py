"""`gpufake advise`: edits a copy of the program's source in memory, runs it, and compares."""
