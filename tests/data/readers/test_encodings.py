"""Detection of legacy (non-Unicode) text encodings."""

import json
from pathlib import Path

import pytest
from helpers import ROOT

from annctl.config.raw_config import load_config
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.runs.record import TabularDataRecord
from annctl.runs.run import Run

RUSSIAN_WORDS = ["Москва", "Казань", "Самара", "Пермь", "м", "ж"]


def write_csv(values, encoding, name="data.csv", row_count=60):
    rows = (
        f"{index * 37 % 101}.5,{values[index % len(values)]},{index % 7}"
        for index in range(row_count)
    )
    Path(name).write_bytes("\n".join(["size,kind,y", *rows]).encode(encoding))
    return name


def read_values(*names, options=None):
    return list(
        dict.fromkeys(read_table(names, options or ReadOptions()).columns["kind"].to_pylist())
    )


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", " ".join(RUSSIAN_WORDS)),
        ("koi8-r", " ".join(RUSSIAN_WORDS)),
        ("cp1250", "Łódź Kraków Gdańsk Poznań Białystok"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα"),
        ("cp1254", "İstanbul Şanlıurfa Muğla"),
        ("cp1256", "القاهرة الرياض دبي"),
        ("shift_jis", "東京 大阪 名古屋 さいたま"),
        ("gbk", "北京 上海 广州 深圳"),
        ("big5", "台北 高雄 新竹 臺中"),
        ("euc-kr", "서울 부산 대구"),
        # chardet ranks another code page first for each of these.
        ("cp1252", "Malmö Göteborg Umeå"),
        ("cp1252", "Ærø Tromsø Bodø"),
        ("cp1252", "né wãééw"),
        ("cp1252", "£ € $"),
        ("cp1252", "µg m² m³"),
    ],
)
def test_legacy_encoding_is_detected(encoding, words):
    assert read_values(write_csv(words.split(), encoding)) == words.split()


def test_non_ascii_text_far_into_a_file_is_detected():
    write_csv(["plain"] * 40_000 + RUSSIAN_WORDS * 5, "cp1251", row_count=40_030)
    assert read_values("data.csv") == ["plain", *RUSSIAN_WORDS]


def test_encoding_is_detected_from_one_column_of_a_wide_table():
    filler = ",".join(["Electronic check", "Month-to-month", "No internet service"] * 6)
    rows = [f"{filler},{word}" for word in RUSSIAN_WORDS * 10]
    header = ",".join([*(f"c{index}" for index in range(18)), "kind"])
    Path("data.csv").write_bytes("\n".join([header, *rows]).encode("cp1251"))
    assert read_values("data.csv") == RUSSIAN_WORDS


def test_ambiguous_encoding_warning_names_the_config_key(caplog):
    read_values(write_csv(["м", "ж"], "cp1251"))
    assert "encoding is ambiguous" in caplog.text
    assert "data.encoding" in caplog.text
    assert read_values("data.csv", options=ReadOptions(encoding="cp1251")) == ["м", "ж"]


def test_small_files_are_read_in_the_encoding_of_the_training_file():
    files = [write_csv(RUSSIAN_WORDS, "cp1251"), write_csv(["ж"], "cp1251", "small.csv", 2)]
    assert read_values(*files) == RUSSIAN_WORDS
    dataset = load_dataset(
        load_config({"data": {"train": files[0], "test": files[1], "target": "y"}})
    )
    assert dataset.test.get_column("kind").values.names == ["ж"]
    assert TabularDataRecord.from_dataset(dataset, {}, None).legacy_encoding == "cp1251"


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-16"])
def test_inference_file_uses_the_stored_legacy_encoding_unless_it_is_unicode(encoding):
    options = ReadOptions(is_inference=True, legacy_encoding="cp1251")
    assert read_values(write_csv(["ж"], encoding, row_count=1), options=options) == ["ж"]


def test_stored_run_defaults_to_cp1252_unless_an_encoding_is_specified():
    run = Run.open(ROOT / "tests" / "runs" / "format_1")
    assert "legacy_encoding" not in json.loads((run.path / "run.json").read_text())["data"]
    write_csv(RUSSIAN_WORDS, "cp1251")
    assert read_values("data.csv", options=run.read_options)[0] == "Ìîñêâà"
    assert (
        read_values("data.csv", options=run.with_read_options(encoding="cp1251").read_options)
        == RUSSIAN_WORDS
    )
    with pytest.raises(UserError, match="--encoding cyrillic-ish"):
        run.with_read_options(encoding="cyrillic-ish")
