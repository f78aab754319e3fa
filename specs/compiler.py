"""What Apple's compiler gives one task. Ops stay within these bounds, and `check` warns beyond them."""

MOST_GROUPS, MOST_CHANNELS = 8191, 65536
MOST_PIXELS = 16384  # of a width, a height or a depth
TALLEST_KERNEL, WIDEST_KERNEL = 29, 13
WIDEST_TILE = 0x100  # bytes; each step of sh_min halves it
