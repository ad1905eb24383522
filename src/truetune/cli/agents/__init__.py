"""`truetune mcp`: the library's functions as tools for a coding agent."""
