"""How a file that interp wrote keeps gradients which ONNX has no place for. Runtimes ignore it."""

BACKWARD = "interp_backward"
"""A local function's attribute: the graph of its backward function, or why that is missing."""
CLASSIC_TIES = "The gradient breaks ties by Paddle's classic rules."
"""The doc string of such a node."""
