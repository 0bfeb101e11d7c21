"""Progress messages, text summaries and the HTML report."""
