"""Building the model and running it in eager: watching that run, and comparing results with it."""
