"""Arrays, and where their bytes live. It knows no clips and no SQL."""
