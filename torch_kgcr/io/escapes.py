"""Characters that XML cannot hold, which a workbook stores as ``_xFFFF_`` (ECMA-376, ``ST_Xstring``)."""

import re

_FORBIDDEN = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]"  # And the carriage return, which XML turns into \n.
_ESCAPE = r"_x([0-9A-Fa-f]{4})_"
_TO_ESCAPE = re.compile(f"{_FORBIDDEN}|(?={_ESCAPE})_")


def escape(text: str) -> str:
    """The text that a workbook stores for a cell. Text that looks like an escape gets its underscore escaped."""
    return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unescape(text: str) -> str:
    """The inverse of :func:`escape`. Other escapes stay, as openpyxl has removed Excel's guard before them."""

    def character(found: re.Match[str]) -> str:
        meant = chr(int(found[1], 16))
        return meant if meant == "_" or re.match(_FORBIDDEN, meant) else found[0]

    return re.sub(_ESCAPE, character, text) if "_x" in text else text
