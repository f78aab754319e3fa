"""Small files for `check`, written to the current folder."""

from pathlib import Path

from support.programs import saved


def relu(shape=(1, 1, 1, 77)):
    return saved("relu.hwx", [shape], lambda net, a: net.activation(a, "relu"))


def one_op(dtype, call):
    tensor = f"tensor<{dtype}, [2, 2, 1, 1]>"
    Path("op.mil").write_text(f"program(1.3) {{ func main<ios18>({tensor} x) {{ {tensor} y = {call}; }} -> (y); }}")
    return Path("op.mil")


def sliced_model(begin="[0, 0, 0, 3]", end="[1, 2, 4, 11]"):
    Path("slice.mil").write_text(f"""program(1.0) {{
  func main<ios16>(tensor<fp16, [1, 2, 4, 40]> x) {{
    tensor<fp16, [1, 2, 4, 8]> y = slice_by_index(x = x, begin = tensor<int32, [4]>({begin}),
        end = tensor<int32, [4]>({end}))[name = tensor<string, []>("cut")];
  }} -> (y);
}}""")
    return Path("slice.mil")
