"""From a table as people hold it to numbers and category codes.

What a value means depends on that value and on its column's reader, which `fit` settles once. It
never depends on the other rows of a batch.
"""
