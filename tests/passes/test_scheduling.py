from interp.ir.printer import show_graph
from tests.passes.planning import operators, recognised


def test_an_early_output_is_computed_before_the_work_that_follows_it():
    body = "a = Abs(x); b = Exp(a); c = Sin(b); y = Cos(c); z = Neg(a)"
    graph = recognised(body, "float[n] x", "y z")
    assert operators(graph) == "Abs Neg Exp Sin Cos", show_graph(graph)
