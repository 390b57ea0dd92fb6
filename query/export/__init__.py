"""Writing selections and tables out."""
