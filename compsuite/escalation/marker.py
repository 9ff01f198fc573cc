"""The marker line: an escalation line on standard error."""

MARKER = "!!! "


def marked(lines: str) -> str:
    return "".join(f"{MARKER}{line}\n" for line in lines.split("\n")[:-1])
