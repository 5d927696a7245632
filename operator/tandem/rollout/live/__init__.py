"""The gate on live traffic: `readings` go into a `tally`, and `judge` gives the verdict on it."""
