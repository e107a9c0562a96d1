"""Formatting of counts, errors, times, bytes and FLOPs."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_error(share: float) -> str:
    return f"{share:.1e}" if share else "0"


def show_seconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.3f} ms"


def show_bytes(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def show_flops(count: float) -> str:
    return _scaled(count, 1000, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"))


def _scaled(count: float, base: int, units: tuple[str, ...]) -> str:
    power = sum(count >= base**step for step in range(1, len(units)))
    return f"{count / base**power:,.{1 if power else 0}f} {units[power]}"
