"""Features: each is one function of `Bars` or of `Universe`, using only its own bar and earlier ones."""
