"""`--config.FIELD=VALUE`, which argparse cannot declare."""

from collections.abc import Container, Sequence

from wildtab_jax.core.errors import UserError

_PREFIX = "--config."
_SWITCHES = ("data.time_from_row_order", "data.calendar", "recommend")  # alone, these mean true


def take_overrides(
    argv: Sequence[str], commands: Container[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.FIELD=VALUE` and `--config.FIELD VALUE` from the other words."""
    flags, overrides = [], {}
    words = list(argv)
    while words:
        word = words.pop(0)
        if not word.startswith(_PREFIX):
            flags.append(word)
            continue
        field, equals, value = word.removeprefix(_PREFIX).partition("=")
        if not equals:
            has_value = words and not words[0].startswith("--") and words[0] not in commands
            if not has_value and field not in _SWITCHES:
                raise UserError(f"{word} needs a value, as in {word}=VALUE.")
            value = words.pop(0) if has_value else "true"
        overrides[field] = value
    return flags, overrides
