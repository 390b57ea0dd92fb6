"""The explorer: a local web page on which to choose a cohort by eye."""
