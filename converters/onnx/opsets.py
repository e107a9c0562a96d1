"""The versions of each operator that can be loaded."""

from collections import defaultdict

from interp.ops.registry import all_operators, custom_operators, qualified_name

from .functions import is_known
from .upgrades import upgraded_operators


def known_opsets() -> dict[str, list[int]]:
    """Return the loadable versions of each operator. Outside ONNX's domains that is only 1."""
    import onnx.defs

    defined: defaultdict[str, list[int]] = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        defined[qualified_name(schema.domain, schema.name)].append(schema.since_version)
    known = {
        key: [opset for opset in sorted(defined.get(key, [1])) if is_known(key, opset)]
        for key in sorted({*defined, *all_operators(), *custom_operators(), *upgraded_operators()})
    }
    return {key: opsets for key, opsets in known.items() if opsets}
