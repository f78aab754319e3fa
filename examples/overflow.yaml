# The accumulator ends at 32768, although fp16 reaches 65504. overflow.npy holds 33 times 1000:
# the first 32 add up to 32000, and all 33 to infinity.
#
#   ane run examples/overflow.yaml --input examples/overflow.npy
#   ane run examples/overflow.yaml --input examples/overflow.npy --stop-on inf
inputs:
  x: [33]
outputs: [sum_of_32, sum_of_33]
tasks:
  - {op: slice, input: x, output: first_32, axis: w, stop: 32}
  - {op: linear, input: first_32, output: sum_of_32, weights: 1}
  - {op: linear, input: x, output: sum_of_33, weights: 1}
