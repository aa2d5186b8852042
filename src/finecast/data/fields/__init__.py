"""Random fields as inputs, and the cells of fields as outputs."""
