"""Rules for scikit-learn's text vectorizers, whose Tokenizer pads each row to the longest."""

from interp.tools.batch.independence.facts import Padded, Role, Rows, Step, require


def tokenizer(step: Step) -> list[Role]:
    """Return the role of Tokenizer's result. Marks are added only if some row has a token."""
    [texts] = step.operands
    require(texts.role == Rows(0) and not step.op.mark)
    require(texts.tensor.shape[0] == texts.tensor.size == step.count)
    return [Padded(step.op.pad_value)]


def with_padded(step: Step) -> list[Role]:
    """Return the role of what reads padded tokens. An n-gram that is not listed is not counted."""
    op, tokens = step.op, step.operands[0]
    require(not op.domain)
    if op.name == "TfIdfVectorizer" and isinstance(tokens.role, Padded):
        require(tokens.tensor.rank == 2 and tokens.role.pad not in op.pool_strings.tolist())
        return [Rows(0)]
    require(op.name == "Identity" or (op.name == "Flatten" and op.axis == 1))
    return [tokens.role]
