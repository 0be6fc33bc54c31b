"""Parsing the cells of a table into numbers and category codes.

`fit` chooses a reader for each column. What a value means depends on that value and that reader,
and never on the other rows of a batch. An ambiguous value raises an error.
"""
