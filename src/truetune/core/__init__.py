"""What every venue and every search shares. Imports nothing else of truetune."""
