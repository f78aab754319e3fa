"""The keys of each MIL op, over all opsets. A test holds them to coremltools' definitions."""

from anetools.base.errors import AneError, one_of
from anetools.frontends.mil.syntax import Statement

_WINDOW = "strides pad_type pad"
_SLICE = "begin end stride begin_mask end_mask squeeze_mask"
_RECURRENT = "x initial_h weight_ih weight_hh bias direction output_sequence activation"
_SAMPLING = "sampling_mode padding_mode padding_value coordinates_mode align_corners"
_BY_OPS = {
    """abs acos asin atan atanh ceil cos cosh erf exp exp2 floor identity logical_not non_zero relu relu6 round shape
    sigmoid sign silu sin sinh softplus softsign sqrt square tan tanh""": "x",
    """add equal floor_div greater greater_equal less less_equal logical_and logical_or logical_xor maximum minimum mod
    mul not_equal pow real_div sub""": "x y",
    """reduce_l1_norm reduce_l2_norm reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_prod
    reduce_sum reduce_sum_square""": "x axes keep_dims",
    "affine": f"x transform_matrix output_height output_width {_SAMPLING}",
    "argsort": "x axis ascending",
    "avg_pool": f"x kernel_sizes {_WINDOW} ceil_mode exclude_padding_from_average",
    "band_part": "x lower upper",
    "batch_norm": "x mean variance gamma beta epsilon",
    "batch_to_space": "x block_shape crops",
    "cast": "x dtype",
    "clamped_relu clip linear_activation scaled_tanh sigmoid_hard softplus_parametric": "x alpha beta",
    "classify": "probabilities classes",
    "concat": "values axis interleave",
    "cond": "pred",
    "const": "val",
    "constexpr_affine_dequantize": "quantized_data zero_point scale axis",
    "constexpr_blockwise_shift_scale": "data scale offset",
    "constexpr_cast": "source_val output_dtype",
    "constexpr_lut_to_dense": "indices lut shape vector_axis",
    "constexpr_lut_to_sparse": "indices_mask indices_nonzero_data lut vector_axis",
    "constexpr_sparse_blockwise_shift_scale": "data_mask nonzero_data scale offset",
    "constexpr_sparse_to_dense": "nonzero_data mask shape",
    "conv": f"x weight bias {_WINDOW} dilations groups",
    "conv_quantized": f"x weight bias {_WINDOW} dilations groups quantization_type nbits quant_scale quant_bias",
    "conv_transpose": f"x weight bias {_WINDOW} dilations groups output_shape",
    "crop": "x crop_height crop_width",
    "crop_resize": """x roi boxes box_indices target_height target_width normalized_coordinates spatial_scale
        box_coordinate_mode sampling_mode pad_value""",
    "cumsum": "x axis exclusive reverse",
    "depth_to_space space_to_depth": "x block_size",
    "dequantize": "input zero_point scale axis",
    "einsum": "values equation",
    "elu leaky_relu prelu threshold thresholded_relu": "x alpha",
    "expand_dims reverse squeeze": "x axes",
    "fill": "shape value",
    "fill_like": "ref_tensor value",
    "flatten2d softmax": "x axis",
    "gather": "x indices axis batch_dims validate_indices",
    "gather_along_axis": "x indices axis validate_indices",
    "gather_nd": "x indices batch_dims validate_indices",
    "gelu": "x mode",
    "gru": f"{_RECURRENT} recurrent_activation reset_after input_bias",
    "instance_norm": "x gamma beta epsilon",
    "inverse l2_norm log rsqrt": "x epsilon",
    "l2_pool max_pool": f"x kernel_sizes {_WINDOW} ceil_mode",
    "layer_norm": "x axes gamma beta epsilon",
    "linear": "x weight bias",
    "list_gather": "ls indices",
    "list_length": "ls",
    "list_read": "ls index",
    "list_scatter": "ls indices value",
    "list_write": "ls index value",
    "local_response_norm": "x size alpha beta k",
    "lstm": f"""{_RECURRENT} initial_c peephole weight_ih_back weight_hh_back bias_back peephole_back
        recurrent_activation cell_activation clip""",
    "make_list": "init_length dynamic_length elem_shape dtype",
    "matmul": "x y transpose_x transpose_y",
    "non_maximum_suppression": "boxes scores iou_threshold score_threshold max_boxes per_class_suppression",
    "one_hot": "indices one_hot_vector_size axis on_value off_value",
    "pad": "x pad mode constant_val",
    "pixel_shuffle": "x upscale_factor",
    "pixel_unshuffle": "x downscale_factor",
    "quantize": "input zero_point scale axis output_dtype",
    "random_bernoulli": "shape prob seed",
    "random_categorical": "x mode size seed",
    "random_normal": "shape mean stddev seed",
    "random_uniform": "shape low high seed",
    "range_1d": "start end step",
    "read_state": "input",
    "reduce_argmax reduce_argmin": "x axis keep_dims output_dtype",
    "resample": f"x coordinates {_SAMPLING}",
    "reshape": "x shape",
    "reshape_like": "x ref_tensors begins ends end_masks",
    "resize": "x shape resized_dims interpolation_mode sampling_mode",
    "resize_bilinear": "x target_size_height target_size_width sampling_mode",
    "resize_nearest_neighbor": "x target_size_height target_size_width",
    "reverse_sequence": "x lengths seq_axis batch_axis",
    "rnn": _RECURRENT,
    "scaled_dot_product_attention": "query key value attn_mask",
    "scatter scatter_along_axis": "data indices updates axis mode validate_indices",
    "scatter_nd": "data indices updates mode validate_indices",
    "select": "cond a b",
    "slice_by_index": f"x {_SLICE}",
    "slice_by_size": "x begin size",
    "slice_update": f"x update {_SLICE}",
    "sliding_windows": "x axis size stride",
    "space_to_batch": "x block_shape paddings",
    "split": "x num_splits split_sizes axis",
    "stack": "values axis",
    "tile": "x reps",
    "topk": "x k axis ascending sort return_indices output_indices_dtype",
    "transpose": "x perm",
    "upsample_bilinear": "x scale_factor_height scale_factor_width align_corners half_pixel_centers",
    "upsample_nearest_neighbor": "x scale_factor_height scale_factor_width",
    "while_loop": "loop_vars",
    "write_state": "input data",
}
KEYS = {op: tuple(keys.split()) for ops, keys in _BY_OPS.items() for op in ops.split()}
_ANY_OP = ("name", "milId")  # Apple's tools number the ops


def require_known_keys(statement: Statement) -> None:
    """An op that is newer than this table may have any."""
    for key in statement.arguments if statement.op in KEYS else ():
        if key not in KEYS[statement.op] and key not in _ANY_OP:
            raise AneError(f"key of {statement.op}: {one_of(key, KEYS[statement.op])}")
