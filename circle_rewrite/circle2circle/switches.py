"""The table of switches. Each pass switch selects the pass of the same name."""

_FAMILIES = {
    "fold_": "add_v2* cast* densify* dequantize* dwconv* fully_connected* gather* mul reshape "
    "shape sparse_to_dense* squeeze",
    "forward_": "reshape_to_unaryop* transpose_op*",
    "fuse_": "activation_function* add_to_fullyconnected_bias add_with_conv "
    "add_with_fully_connected* add_with_tconv* batchnorm_with_conv* batchnorm_with_dwconv* "
    "batchnorm_with_tconv* bcq gelu* horizontal_fc_layers* instnorm* mean_with_mean* "
    "mul_to_fullyconnected_weights mul_with_conv mul_with_div mul_with_fullyconnected* "
    "mul_with_rmsnorm preactivation_batchnorm prelu* rmsnorm rope rsqrt slice_with_tconv* "
    "transpose_with_mean*",
    "remove_": "duplicate_const fakequant gather_guard qdq_for_mpo quantdequant "
    "redundant_quantize redundant_reshape* redundant_transpose*",
    "remove_unnecessary_": "add* cast div mul reshape* slice* split* strided_slice* transpose",
    "replace_": "cw_mul_add_with_depthwise_conv non_const_fc_with_batch_matmul* sub_with_add "
    "with_fc_gelu_fc*",
    "resolve_": "customop_add* customop_batchmatmul* customop_matmul* "
    "customop_max_pool_with_argmax* customop_splitv* former_customop",
    "substitute_": "expand_dims_to_reshape pack_to_reshape* padv2_to_pad* splitv_to_split* "
    "squeeze_to_reshape* strided_slice_to_reshape* transpose_to_reshape*",
    "transform_": "min_max_to_relu6* min_relu_to_relu6* sqrt_div_to_rsqrt_mul",
    "decompose_": "hardswish softmax",
    "": "common_subexpression_elimination* convert_nchw_to_nhwc dynamic_batch_to_single_batch "
    "expand_broadcast_const make_batchnorm_gamma_positive shuffle_weight_to_16x1float32 "
    "unroll_unidirseqlstm",
}
"""By prefix. `*` marks the members of O1."""

_MARKED = sorted(prefix + word for prefix, words in _FAMILIES.items() for word in words.split())
PASS_SWITCHES = tuple(word.rstrip("*") for word in _MARKED)
O1 = tuple(word.rstrip("*") for word in _MARKED if word.endswith("*"))

FLAGS = {
    "O1": "Run the passes of ONE's O1 group.",
    "nchw_to_nhwc_input_shape": "With convert_nchw_to_nhwc, make rank-4 inputs NHWC.",
    "nchw_to_nhwc_output_shape": "With convert_nchw_to_nhwc, make rank-4 outputs NHWC.",
    "generate_profile_data": "Store each operator's origins in ONE_source_table and ONE_op_table.",
    "mute_warnings": "Print no warnings.",
    "disable_validation": "Always so: an operator that does not fit its operands is carried over.",
    "exp_disable_sep_transposeconv_actfunc": "Always so: TRANSPOSE_CONV keeps its activation.",
    "verbose": "Print the operators before and after, and what each pass did.",
}

SPARSIFY = tuple(
    f"sparsify_{word}"
    for word in ("tensor", "traversal_order", "format", "block_size", "block_map")
)
"""They take a value, and none of them is implemented."""
