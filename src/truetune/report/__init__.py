"""The terminal summary and the HTML report, made from results alone."""
