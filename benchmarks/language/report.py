"""The figures of language models as Markdown."""

from importlib.metadata import version

from benchmarks.language.engines import CONTEXT
from benchmarks.language.growth import CAPACITIES, LONGEST_PROMPT, REPLY
from benchmarks.language.llama_cpp import BUILD
from benchmarks.language.measure import Comparison, Figures
from benchmarks.language.rows import ROWS, SHORT, Figure, Row
from benchmarks.report import cpu_name, mebibytes, table


def markdown(figures: Figures) -> str:
    blocks = [_setup(figures)]
    for model, comparison in figures.comparisons.items():
        blocks += [_comparison_table(model, comparison, figures.bandwidth), *_trials(comparison)]
    if figures.capacities:
        blocks.append(_capacity_table(figures.settings.models[0], figures.capacities))
    if figures.conversations:
        blocks.append(_conversation_table(figures.settings.models[0], figures.conversations))
    return "\n\n".join(blocks)


def _setup(figures: Figures) -> str:
    settings = figures.settings
    versions = (
        f"{name} {f'b{BUILD}' if name == 'llama.cpp' else version(name)}"
        for name in settings.engines
    )
    return (
        f"Language models in 4 bits; {cpu_name()}; threads: {settings.threads};"
        f" rounds: {settings.rounds}; measured bandwidth: {figures.bandwidth / 1e9:.1f} GB/s;"
        f" the peers' context: {CONTEXT:,} tokens; {', '.join(versions)}"
    )


def _comparison_table(model: str, comparison: Comparison, bandwidth: float) -> str:
    rows = {key: ROWS[key] for key in comparison.rows}
    results = [(row, comparison.rows[key]) for key, row in rows.items()]
    engines = list(results[0][1])
    lines = [
        [engine, *(format(figures[engine].value, row.format) for row, figures in results)]
        for engine in engines
    ]
    if sizes := comparison.step_bytes:
        cells = (f"{bandwidth / sizes[key]:.0f}" if key in sizes else "" for key in rows)
        lines.append(["the limit that memory bandwidth sets", *cells])
    if "interp" in engines and len(engines) > 1:
        lines.append(["interp ÷ the better peer", *(f"{_ratio(*each):.2f}" for each in results)])
        targets = (f"{'≥' if row.best is max else '≤'} {row.target:.2f}" for row in rows.values())
        lines.append(["target", *targets])
    return table([model, *(row.title for row in rows.values())], lines)


def _ratio(row: Row, figures: dict[str, Figure]) -> float:
    peers = (figure.value for engine, figure in figures.items() if engine != "interp")
    return figures["interp"].value / row.best(peers)


def _trials(comparison: Comparison) -> list[str]:
    """Return a list of how the variants of an engine fared, if any has several."""
    items = [
        f"- {engine}, {ROWS[key].title}: "
        + ", ".join(f"{x:{ROWS[key].format}} {variant}" for variant, x in figure.trials.items())
        for key, figures in comparison.rows.items()
        for engine, figure in figures.items()
        if len(figure.trials) > 1
    ]
    return ["Each figure is of the options that won a trial:", "\n".join(items)] if items else []


def _capacity_table(model: str, capacities: dict[str, dict[int, float]]) -> str:
    title = f"{model}: a step after {SHORT} tokens, through IOBinding with one buffer"
    lines = [
        [engine, *(f"{seconds * 1e3:.2f} ms" for seconds in times.values())]
        for engine, times in capacities.items()
    ]
    return table([title, *(f"{slots:,} slots" for slots in CAPACITIES)], lines)


def _conversation_table(model: str, peaks: dict[int, int]) -> str:
    title = f"{model}: conversations, of up to {LONGEST_PROMPT} tokens and a reply of {REPLY}"
    line = ["interp's peak memory", *map(mebibytes, peaks.values())]
    return table([title, *(f"after {count}" for count in peaks)], [line])
