"""`read_table` parses common CSV dialects and layouts to the same series, or raises with the line number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import ssfm_nb as sf
from ssfm_nb.data import tables

CLEAN_CSV = "date,load,temp\n2024-01-12,1200.5,-3\n2024-01-13,,0.25\n2024-02-01,980,4\n"
EXPECTED_DATES = pd.to_datetime(["2024-01-12", "2024-01-13", "2024-02-01"])
EXPECTED_VALUES = [[1200.5, -3], [np.nan, 0.25], [980, 4]]


@pytest.fixture(scope="module")
def parse_table(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_and_read(content, **options):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sf.read_table(file, **options)

    return write_and_read


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    separator_and_decimal=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"]),
    date_format=st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%d-%b-%y", "%Y%m%d", "%FT%TZ"]
    ),
    na_token=st.sampled_from(["", "N/A", "NaN", "null", "-"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Relevé du compteur\n\n", "Export 2024, site 4; v2\n", "# notes\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    row_order=st.permutations([0, 1, 2]),
    time_name=st.sampled_from(["date", "DATE", " Timestamp ", "when"]),
)
def test_dialects_parse_to_the_same_series(
    parse_table, separator_and_decimal, date_format, na_token, encoding, title, newline, row_order, time_name
):
    frame = pd.DataFrame(EXPECTED_VALUES, EXPECTED_DATES.rename(time_name), ["load", "temp"]).iloc[row_order]
    separator, decimal = separator_and_decimal
    text = frame.to_csv(
        sep=separator, decimal=decimal, date_format=date_format, na_rep=na_token, lineterminator=newline
    )
    table = parse_table((title + text).encode(encoding))
    assert table.channels == ["load", "temp"] and table.names is None
    np.testing.assert_array_equal(table.times[0].astype("datetime64[s]"), EXPECTED_DATES)
    np.testing.assert_array_equal(table.values[0], EXPECTED_VALUES)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV.split("\n", 1)[1],
        CLEAN_CSV + CLEAN_CSV,
        CLEAN_CSV.replace("-3", "−3"),
        CLEAN_CSV.replace("temp\n", "temp,remarks\n").replace(",4\n", ",4,new meter\n"),
        CLEAN_CSV + "2024-01-12,1200.5,\n",
        CLEAN_CSV.replace("\n", ",,\n"),
        CLEAN_CSV.replace("temp\n", "temp\n,kW,°C\n"),
        CLEAN_CSV.replace("1200.5", '"1,200.5"'),
        ",date,load,temp\n0,2024-01-12,1200.5,-3\n1,2024-01-13,,0.25\n2,2024-02-01,980,4\n",
        "load,temp,time,date\n1200.5,-3,00:00,2024-01-12\n,0.25,0:00,2024-01-13\n980,4,00:00,2024-02-01\n",
    ],
)
def test_layouts_parse_to_the_same_series(parse_table, text):
    table = parse_table(text)
    np.testing.assert_array_equal(table.times[0].astype("datetime64[s]"), EXPECTED_DATES)
    np.testing.assert_array_equal(table.values[0], EXPECTED_VALUES)


def test_series_names_are_preserved(parse_table):
    table = parse_table("t,ID,x\n1,007,5\n0,NA,6\n0,007,7\n")
    assert table.names == ["007", "NA"] and [values.ravel().tolist() for values in table.values] == [[7, 5], [6]]
    assert parse_table("t,id,x\n0,m² K\xf6ln,5\n1,m²\xa0Ko\u0308ln,6\n").names == ["m² Köln"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("date,x\n01/01/2024,1\n01/02/2024,2\n", "line 3.*--day-first"),
        ("date,x\n13/01/2024,1\n14/01/2024,1\n01/15/2024,2\n", "line 4.*day first"),
        ("Title\n\n" + CLEAN_CSV + "2024-01-12,1,-3\n", "line 7 repeats the time of line 4.*'load'"),
        (CLEAN_CSV + "2024-03-01,broken,1\n", "line 5, column 'load': 'broken' is not a number"),
        (CLEAN_CSV + "2024-02-30,1,1\n", "line 5.*not a date"),
        (CLEAN_CSV + "Total,2180.5,1.25\n", "line 5.*not a date"),
        (CLEAN_CSV + ",1,1\n", "line 5.*no time"),
        (CLEAN_CSV + "2024-03-01,1,1,1\n", "line 5 has 4 cells"),
        (CLEAN_CSV + "2024-03-01,inf,1\n", "line 5.*not a number"),
        ("t;x\n1;1.234\n2;5.678\n", "line 2.*--decimal"),
        ("t,x,site\n" + "".join(f"{k},5,{'ab'[k % 2]}\n" for k in range(20)), "line 2, column 'site'.*--series"),
        ("t,x,y\n1,5,3 kg\n2,6,4 kg\n", "line 2, column 'y'"),
        ("t,id,x\n1,North,5\n2,north,6\n", "line 3.*nearly the name"),
        ("t,x\n1,\n2,\n", "no rows"),
        ("t,x,x\n1,5,6\n", "2 columns are called 'x'"),
        ("t,x\n2024-01-01 10:00,5\n2024-01-01 11:00+02:00,6\n", "line 3.*UTC offset"),
        ("t,x\n", "no rows"),
        ("", "no table"),
        ("PK\x03\x04\0\0", "not text"),
    ],
)
def test_invalid_tables_raise_with_the_cause(parse_table, text, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        parse_table(text)


def test_options_resolve_ambiguous_cells(parse_table):
    table = parse_table(
        "d;x;note\n01/02/2024;1.234;a\n02/02/2024;2;b\n", day_first=True, decimal=",", channels=["X"], time="d"
    )
    assert table.values[0].ravel().tolist() == [1234, 2] and np.diff(table.times[0]) == 86_400


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "big.csv").open("wb") as stream:
        stream.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit is"):
        sf.read_table(tmp_path / "big.csv")
