"""A workbook gives back what was written to it."""

import openpyxl
import pandas as pd

from torch_kgcr import read_graph
from torch_kgcr.io.sheets import write_sheet


def test_an_integer_that_excel_would_round_is_written_as_text(tmp_path):
    numbers = [12345678901234567, -(10**15), 10**15 - 1]
    write_sheet(pd.DataFrame({"id": numbers}), tmp_path / "t.xlsx")
    cells = [value for (value,) in openpyxl.load_workbook(tmp_path / "t.xlsx")["table"].values]
    assert cells == ["id", "12345678901234567", "-1000000000000000", 999999999999999]


def test_characters_that_xml_forbids_come_back_from_a_workbook(tmp_path):
    heads = ["a\uffffb", "\ufffe", "bell\x07", "two\r\nlines", "_xFFFF_", "_x0041_", "_x005F_xFFFF_"]
    write_sheet(pd.DataFrame({"head": heads, "relation": "r", "tail": "t"}), tmp_path / "t.xlsx", note="\uffff")
    assert read_graph(tmp_path / "t.xlsx", split=False).to_frame()["head"].tolist() == heads
    assert openpyxl.load_workbook(tmp_path / "t.xlsx")["table"]["A2"].value == "a_xFFFF_b"  # Excel's own spelling.
