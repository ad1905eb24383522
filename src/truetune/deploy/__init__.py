"""From a finished run to trading: the registry, paper trading and monitoring."""
