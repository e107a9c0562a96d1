"""The tools of `interp grad`: the gradient check and saliency maps."""
