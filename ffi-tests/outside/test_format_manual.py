"""The manual of the trace format has every block, record and field that the source has."""

import re

from support import ROOT

MANUAL = (ROOT / "docs/trace-format.md").read_text()
SOURCES = [*sorted((ROOT / "src/format").glob("*.rs")), *sorted((ROOT / "src/event").glob("*.rs"))]


def test_each_field_is_there_with_its_tag():
    tagged = r'#\[prost\([^\]]*tag = "(\d+)"\)\]\s+(?:pub )?(\w+)([:(])'
    fields = [found for source in SOURCES for found in re.findall(tagged, source.read_text())]
    wanted = [f"{tag} `{name}`" if after == ":" else f"| {tag} | {name} |" for tag, name, after in fields]
    assert len(wanted) > 100 and [text for text in wanted if text not in MANUAL] == []


def test_each_kind_of_block_and_of_record_is_there_with_its_number():
    blocks = re.findall(r"pub const (?!VERSION)(\w+): u32 = (\d+);", (ROOT / "src/format/block.rs").read_text())
    assert blocks and all(f"| {number} | [{name.title()}]" in MANUAL for name, number in blocks)
    table = MANUAL.split("| Kind | Record |")[1].split("\n\n")[0]
    rows = [[int(number) for number in re.findall(r"\d+", row.split("|")[1])] for row in table.splitlines()[2:]]
    records = re.findall(r"^const \w+: u64 = (\d+);", (ROOT / "src/format/record.rs").read_text(), re.MULTILINE)
    assert {kind for row in rows for kind in range(row[0], row[-1] + 1)} == set(map(int, records))
