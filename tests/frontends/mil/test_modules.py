import anetools
from anetools.frontends.mil.modules import modules
from anetools.frontends.mil.syntax import Statement


def layer(*weights):
    constants = [Statement("const", {name: None}, {}) for name in weights]
    return [*constants, Statement("linear" if weights else "add", {}, {"x": ("x",), "weight": weights})]


def test_a_module_follows_from_the_name_of_a_weight():
    statements = [
        *layer("embed_tokens_weight_to_fp16_palettized"),
        *layer(),
        *layer("linear_2_bias_0_to_fp16", "p_layers_1_mlp_up_proj_weight"),
        *layer(),
        *layer("layers_1_mlp_down_proj_weight_to_fp16"),
        *layer(),
        *layer("layer2_0_1_bias"),
        *layer("var_960_to_fp16"),
    ]
    found = [module for each, module in zip(statements, modules(statements), strict=True) if each.op != "const"]
    assert found == [
        "embed_tokens",
        "",
        "layers.1.mlp_up_proj",
        "layers.1.mlp",
        "layers.1.mlp_down_proj",
        "",
        "layer2.0.1",
        "",
    ]


def test_a_task_has_its_module(tmp_path):
    (tmp_path / "m.mil").write_text(
        """program(1.3) { func main<ios18>(tensor<fp16, [1, 2]> x) {
        tensor<fp16, [1, 2]> layers_1_down_proj_weight = const()[val = tensor<fp16, [1, 2]>([1, 2])];
        tensor<fp16, [1, 1]> x_23_cast_fp16 = linear(x = x, weight = layers_1_down_proj_weight);
        } -> (x_23_cast_fp16); }"""
    )
    assert {task.module for task in anetools.load(tmp_path / "m.mil").tasks} == {"layers.1.down_proj"}
