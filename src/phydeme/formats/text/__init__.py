"""Decoding and preprocessing of text files, before any format is parsed."""
