"""English for messages."""


def counted(number: int, noun: str) -> str:
    """Such as "1 file" or "1,200 summaries"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun[:-1] + 'ies' if noun.endswith('ry') else noun + 's'}"
