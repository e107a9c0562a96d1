"""Attributes that any operator may carry, and that cannot change what inference computes."""

IGNORED = {
    # Where an operator came from.
    *("op_callstack", "op_namescope", "op_role", "op_role_var", "struct_name", "origin_id"),
    *("is_bwd_op", "chunk_id", "op_dist_attr"),
    # Which device and library run it, and how.
    *("op_device", "place", "place_type", "force_cpu", "use_cudnn", "use_gpudnn", "use_addto"),
    *("use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type", "use_quantizer"),
    *("exhaustive_search", "workspace_size_MB", "force_fp32_output", "inplace"),
    *("x_data_format", "y_data_format"),
    # Statistics for quantised kernels, which the plain ones do not read.
    *("with_quant_attr", "out_threshold", "Scale_in", "Scale_in_eltwise", "Scale_weights"),
    *("Scale_x", "Scale_y", "Scale_out", "scale_x", "scale_y", "scale_out"),
    # Only training reads these, unless a translation asks for one.
    *("stop_gradient", "persistable", "trainable"),
}

NEUTRAL: dict[str, object] = {
    **dict.fromkeys(("fuse_relu", "fuse_with_relu", "fuse_brelu"), False),
    **dict.fromkeys(("fuse_residual_connection", "fuse_relu_before_depthwise_conv"), False),
    **dict.fromkeys(("fuse_activation", "act"), ""),
    **dict.fromkeys(("fuse_alpha", "fuse_beta"), 0.0),
    "fuse_brelu_threshold": 6.0,
    **{
        f"fused_{step}_{slot}": ()
        for step in ("reshape", "transpose")
        for slot in ("X", "Y", "Out")
    },
}
"""Attributes that have no effect at these values. Any other value is refused."""

MODES = frozenset({"is_test"})
"""Attributes that are ignored unless a translation asks for them."""
