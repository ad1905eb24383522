"""Reading tables, unpacking, writing files whole, and downloading."""
