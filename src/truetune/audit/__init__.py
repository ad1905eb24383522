"""Whether a result is real: the tests behind the verdict, and the evidence beside it."""
