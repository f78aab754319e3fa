"""Pictures of a program. Every module but this one needs matplotlib, which is an extra."""

KINDS = ("tables", "roofline", "dataflow", "l2")
FORMATS = ("svg", "png")
