"""Reading tables, writing files whole, and downloading."""
