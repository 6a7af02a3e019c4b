import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import write
from tallymark import Dataset, DatasetError, EvalError

CLEAN = [
    {"input": "Où est la crème brûlée, s'il vous plaît ?", "expected": "à côté du café"},
    {"input": "Postcode of the depot?", "expected": "00742"},
]
A, B = (f'"{row["input"]}"{{0}}{row["expected"]}' for row in CLEAN)
ROWS = f"{A}\n{B}\n"


def load(text, name="cases.csv", encoding="utf-8", **options):
    return list(Dataset.load(write(name, text, encoding), **options))


def table(separator=",", header="input{0}expected"):
    return f"{header}\n{ROWS}".format(separator)


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table(";"),
        table("\t"),
        table("|"),
        table(", "),
        table().replace("\n", "\r\n"),
        table().replace("\n", "\r"),
        table().rstrip(),
        table().replace("\n", "\n\n  \n,\n"),
        table().replace("\n", ",\n"),
        table(header=" INPUT {0} Expected Output "),
        table(header="Question{0}groundTruth"),
        "sep=;\n" + table(";"),
        'Support cases, the "final\n\n' + table(),
        "Prompt\n" + table(),
        "Prompt,v2\nExported,today\n" + table(),
        "Given,Then\n" + table(),
    ],
)
def test_a_table_as_people_save_it_loads_like_the_clean_one(text):
    assert load(text) == CLEAN


def test_a_header_repeated_by_joining_files_is_not_a_case():
    assert load(table() + table()) == CLEAN * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_excel_csv_with_title_semicolons_and_capitals(encoding):
    text = "Regression set;\r\n;\r\n" + table(";", "Input;Expected").replace("\n", "\r\n")
    assert load(text, encoding=encoding) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "How much is item 3? £3.99"),
        ("cp1250", "Gdzie jest żółta łódź?"),
        ("cp1251", "Где находится ближайший магазин велосипедов?"),
        ("cp932", "一番近い自転車店はどこですか"),
        ("gbk", "最近的自行车商店在哪里"),
        ("utf-8", "👩\u200d🔬 ✅"),
        ("utf-8", "\x1b[31mred\x1b[0m"),
    ],
)
def test_other_scripts(encoding, text):
    assert load(f"input\n{text}\n", encoding=encoding) == [{"input": text}]


def test_a_guessed_code_page_is_named_and_can_be_overruled(caplog):
    load(table(), encoding="cp1252")
    assert "read as cp1252" in caplog.text
    path = write("cases.csv", "input\nŁ\n", "iso8859-2")
    assert list(Dataset.load(path, encoding="iso8859-2")) == [{"input": "Ł"}]
    with pytest.raises(DatasetError, match="line 2: this is not utf-8"):
        Dataset.load(path, encoding="utf-8")


@pytest.mark.parametrize(
    "name",
    ["expected", "expected_output", "target", "reference", "ideal", "ground_truth", "answer"],
)
def test_names_for_the_expected_value(name):
    assert load(f"input,{name}\nq,a\n") == [{"input": "q", "expected": "a"}]


def test_answer_is_the_output_beside_a_ground_truth():
    [item] = load("question,answer,ground_truth\nq,said,right\n")
    assert item == {"input": "q", "expected": "right", "output": "said"}


@pytest.mark.parametrize("cell", ["007", "1e5", "1.10", "NA", "null", "TRUE", "2026-01-02", "[1]"])
def test_cell_text_is_never_retyped(cell):
    assert load(f"input,expected,note\n{cell},{cell},{cell}\n") == [
        {"input": cell, "expected": cell, "note": cell}
    ]


def test_spaces_count_only_inside_quotes():
    assert load('input,expected\n"  def f(): ", 4 \n') == [
        {"input": "  def f(): ", "expected": "4"}
    ]


@pytest.mark.parametrize(
    "cell",
    [
        '"[""search"",""refund""]"',
        "\"['search', 'refund']\"",
        '"[search, refund]"',
        '"search, refund"',
        "search;refund",
        "search -> refund",
    ],
)
def test_lists_in_cells(cell):
    [item] = load(f"input,Expected Trajectory,Tags\nq,{cell},{cell}\n")
    assert item["expected_trajectory"] == item["tags"] == ["search", "refund"]


def test_a_context_is_a_list_only_when_written_as_one():
    items = load('input,context\na,yes|no\nb,[1] A source\nc,"[""x"", ""y""]"\nd,\n')
    assert [item.get("context") for item in items] == ["yes|no", "[1] A source", ["x", "y"], None]


def test_a_json_column_holds_any_value():
    text = 'input:json,expected:json\n"{""a"": 1}","[""x"", 0]"\n'
    assert load(text) == [{"input": {"a": 1}, "expected": ["x", 0]}]


def test_the_row_numbers_that_pandas_writes_are_dropped():
    assert load(",input\n0,a\n1,b\n") == [{"input": "a"}, {"input": "b"}]


def test_a_long_cell():
    assert load(f"input\n{'x' * 500_000}\n") == [{"input": "x" * 500_000}]


def test_mapping_wins_over_the_usual_names():
    [item] = load("input,Body,Gold\nx,q,a\n", columns={"input": "body", "expected": "Gold"})
    assert item == {"input": "q", "expected": "a", "original_input": "x"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Body,Gold\nq,a\n", r"line 1: no input column among 'Body', 'Gold'.*--column input=Body"),
        ("Body;Gold\nq, r;a\nq;a\n", r"no input column among 'Body', 'Gold'"),
        ("body,kind\nhi,greeting\nwhy?,question\nhow?,other\n", "no input column"),
        ("question,prompt\na,b\n", r"could be any of 'question', 'prompt'.*columns="),
        ("instruction,input\na,b\n", "could be any of 'input', 'instruction'"),
        ("Query ID,Question Text\n1,q\n", "--column 'input=Question Text'"),
        ("body,kind\nhi,greeting\nquery,response\nbye,other\n", "no input column"),
        ("input,expected\na,b\nCapital?;Paris\n", "line 3: this row is one cell"),
        ('input\texpected\n"Hi\ta\nb\tc\nsize 5"\td\n', "line 2: a quoted cell"),
        ("input,target,reference\nq,a,b\n", "the expected could be any of"),
        ("input,Input\na,b\n", "line 1: two columns are named 'Input'"),
        ("input,expected,expected_output\nq,a,a\nq,a,b\n", "line 3: .* differ"),
        ('input,expected\n"two\nlines",a\nhello, world,b\n', "line 4: 'b' is in column 3.*quotes"),
        ('input,expected\na,b\n"open,c\nd,e\n', "line 3: a quoted cell does not end"),
        ("input,expected\na,b\n,c\n", "line 3: the input is empty"),
        ('input,expected_trajectory\nq,"[""a"", ""b"\n', "line 2: in 'expected_trajectory'"),
        ("input,context\nq,['a' 'b']\n", "line 2: in 'context'"),
        ("id,input\n7,a\n8,b\n7,c\n", "line 4: the id '7' is already used at line 2"),
        ("input,needs_review\nq,maybe\n", "neither true nor false"),
        ("```csv\ninput\nq\n```\n", "line 1: remove the Markdown code fence"),
        ("input,expected\n", "holds no cases"),
        ("", "is empty"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_place(text, message):
    with pytest.raises(DatasetError, match=message) as caught:
        load(text)
    assert "cases.csv" in str(caught.value)
    assert isinstance(caught.value, ValueError)


def test_a_mapping_to_no_column_is_refused():
    with pytest.raises(DatasetError, match=r"no column 'Gold'.*Did you mean 'golds'"):
        load("input,golds\nq,a\n", columns={"expected": "Gold"})


@given(st.text(alphabet='ab,;"\n\r\t []{}:\0', max_size=40), st.sampled_from(["", "input,tags\n"]))
def test_any_text_loads_or_is_refused_clearly(text, header):
    try:
        assert all(item["input"] for item in load(header + text))
    except EvalError as error:
        assert "cases.csv" in str(error)  # noqa: PT017


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("cases.xlsx")
    return "cases.xlsx"


def test_a_workbook_gives_what_its_csv_would():
    rows = [[], [None, "Quarterly cases"], [], [None, "Question", "Expected"]]
    values = [4, 0.1 + 0.2, "007", datetime.date(2026, 3, 5), False]
    path = workbook(Notes=[["Read me"]], Cases=rows + [[None, " q ", value] for value in values])
    expected = ["4", "0.3", "007", "2026-03-05", "FALSE"]
    assert list(Dataset.load(path)) == [{"input": "q", "expected": text} for text in expected]


def test_two_sheets_of_cases_need_a_choice():
    path = workbook(Dev=[["input"], ["d"]], Test=[["input"], ["t"]])
    with pytest.raises(DatasetError, match=r"\['Dev', 'Test'\].*--sheet"):
        Dataset.load(path)
    assert list(Dataset.load(path, sheet="Test")) == [{"input": "t"}]


def test_a_broken_formula_names_its_row():
    path = workbook(Cases=[[], [], ["input", "expected"], ["a", "b"], ["c", "#REF!"]])
    with pytest.raises(DatasetError, match="sheet 'Cases', row 5: a formula gives #REF!"):
        Dataset.load(path)


def test_text_named_as_a_workbook():
    with pytest.raises(DatasetError, match="cannot be read as a workbook"):
        load(table(), "cases.xlsx")


@pytest.mark.parametrize(
    "text", ["query,response", '"Sort:\nquestion,answer\nx",y', '"See:\n| query | answer |\nx",y']
)
def test_a_case_that_looks_like_a_header_is_a_case(text):
    assert len(load(f"prompt,label\nhello,greeting\n{text}\nbye,farewell\n")) == 3


def test_a_cell_merged_down_belongs_to_each_row():
    book = openpyxl.Workbook()
    for row in ([None, "input", "expected"], [None, "a", "x"], [None, "b"], [None, "c"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save("cases.xlsx")
    assert [item.get("expected") for item in Dataset.load("cases.xlsx")] == ["x", "x", None]


def test_a_formula_with_no_value_is_not_an_empty_cell():
    with pytest.raises(DatasetError, match="cell B2 has never been calculated"):
        Dataset.load(workbook(Cases=[["input", "expected"], ["a", "=1+1"]]))
