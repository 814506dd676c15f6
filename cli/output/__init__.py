"""Tables, summaries, progress bars and the HTML report."""
