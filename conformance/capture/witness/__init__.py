"""The eager run, watched: the truth that every node is judged against."""
