"""Options, and the parsing of their text into typed values."""
