"""The labelling loop: which labels are wrong, and which rows to label next. Both stand on the frozen model."""
