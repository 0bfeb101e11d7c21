__version__ = "0.2.0"
SUMMARY_FORMAT = 1  # the schema version of summary.json
