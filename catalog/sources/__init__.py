"""Other people's data: its files, records, arrays and layouts."""
