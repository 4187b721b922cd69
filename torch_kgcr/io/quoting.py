"""Whether the quotes in delimited text enclose fields, or are letters of names."""

import re

from torch_kgcr.io.choices import Choice, question


def has_literal_quotes(text: str, delimiter: str, spaced: bool, source: str) -> bool:
    """Whether a field goes on after its closing quote, as in ``"Big" Day``, which no writer of CSV produces.

    A text that has such a field and also a quoted one is refused.

    Args:
        text: The whole file.
        delimiter: The character between fields.
        spaced: Whether a space follows each delimiter.
        source: The file's name, for the message.
    """
    if '"' not in text:
        return False
    mark = re.escape(delimiter)
    start = rf"(?:(?<![^\n{mark}])|(?<={mark} ))" if spaced else rf"(?<![^\n{mark}])"
    enclosed = r'"(?:[^"]++|"")*+"'
    quoted_field = rf"{start}{enclosed}(?= *(?:{mark}|\n|\Z))"
    sound = re.match(rf'(?:[^"]++|{quoted_field}|(?!{start})")*+', text)
    assert sound is not None
    stray = re.compile(rf"{enclosed}[^\n{mark}]*").match(text, sound.end())
    if stray is None or "\n" in stray[0]:  # An open quote is reported by the parser.
        return False
    if re.search(quoted_field, text) is None:
        return True
    line = text.count("\n", 0, stray.start()) + 1
    choices = [Choice(["--quotes", "keep"], "every quote is a letter of a name")]
    otherwise = 'Or enclose that name in quotes, and write each " in it as "".'
    raise question(
        f"{source}, line {line}: {stray[0]!r:.80} has quotes in it, and other fields are quoted.", choices, otherwise
    )
