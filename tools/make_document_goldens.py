"""Has LibreOffice save one text, one workbook and one presentation in each of its formats.

    python tools/make_document_goldens.py

It needs `soffice` on the PATH, and writes tests/golden/documents/libreoffice.zip.
"""

import subprocess
import tempfile
import zipfile
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "tests/golden/documents"
NAMES = {
    **{name: name for name in ("office", "text", "table", "style", "presentation")},
    "draw": "drawing",
    "number": "datastyle",
    "svg": "svg-compatible",
    "fo": "xsl-fo-compatible",
}
STYLES = """
<style:style style:name="up" style:family="text"><style:text-properties style:text-position="super 58%"/>
</style:style>
<style:style style:name="out" style:family="text">
<style:text-properties style:text-line-through-style="solid" style:text-line-through-type="single"/>
</style:style>
<style:style style:name="lined" style:family="table-cell">
<style:table-cell-properties fo:border="0.5pt solid #000000" fo:padding="1mm"/></style:style>
<number:percentage-style style:name="N1">
<number:number number:decimal-places="1" number:min-integer-digits="1"/>
<number:text>%</number:text></number:percentage-style>
<number:date-style style:name="N2"><number:day/><number:text>/</number:text><number:month/>
<number:text>/</number:text><number:year/></number:date-style>
<style:style style:name="share" style:family="table-cell" style:data-style-name="N1"/>
<style:style style:name="day" style:family="table-cell" style:data-style-name="N2"/>
<text:list-style style:name="steps">
<text:list-level-style-number text:level="1" style:num-format="a" style:num-suffix=")"/></text:list-style>
"""
PROSE = (
    '<text:p>The filter lasts 10<text:span text:style-name="up">4</text:span> hours, and dogs are '
    '<text:span text:style-name="out">not </text:span>allowed.</text:p>'
)
COVERED = "<table:covered-table-cell/>"


def cell(text, settings='table:style-name="lined"', rows=1, columns=1):
    spans = f'table:number-rows-spanned="{rows}" table:number-columns-spanned="{columns}"'
    return f"<table:table-cell {settings} {spans}><text:p>{text}</text:p></table:table-cell>"


def table(name, *rows):
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    columns = '<table:table-column table:number-columns-repeated="4"/>'
    return f'<table:table table:name="{name}">{columns}{body}</table:table>'


def frame(top, content, role=""):
    role = role and f'presentation:class="{role}"'
    place = f'svg:x="1cm" svg:y="{top}cm" svg:width="25cm" svg:height="3cm"'
    return f"<draw:frame {role} {place}>{content}</draw:frame>"


def box(top, paragraphs, role=""):
    return frame(top, f"<draw:text-box>{paragraphs}</draw:text-box>", role)


ROWS = [
    [cell("Depot", rows=2), cell("Tool", rows=2), cell("Stock", columns=2), COVERED],
    [COVERED, COVERED, cell("New"), cell("Used")],
    [cell("Leeds", rows=2), cell("Saw"), cell("14"), cell("3")],
    [COVERED, cell("Drill"), cell(""), cell("9")],
]
SHARE = cell("15.5%", 'table:style-name="share" office:value-type="percentage" office:value="0.155"')
DAY = cell("1/2/24", 'table:style-name="day" office:value-type="date" office:date-value="2024-02-01"')
BLANK = ["<table:table-cell/>"]
STEPS = "".join(f"<text:list-item><text:p>{step}</text:p></text:list-item>" for step in ("Weigh it.", "Pay."))
NOTES = f"<presentation:notes>{box(1, '<text:p>Mention the lift.</text:p>', 'notes')}</presentation:notes>"
BODIES = {
    ("text", "doc docx odt rtf pdf"): (
        f'{PROSE}<text:list text:style-name="steps">{STEPS}</text:list>{table("Stock", *ROWS)}'
    ),
    ("spreadsheet", "xls xlsx ods"): (
        table("Stock", BLANK, [cell("Tools in March")], BLANK, *ROWS)
        + table("Sheet2", [cell("Item"), cell("Share"), cell("Since")], [cell("Lamp"), SHARE, DAY])
    ),
    ("presentation", "ppt pptx odp"): (
        f"<draw:page>{box(1, PROSE)}</draw:page><draw:page/>"
        f"<draw:page>{frame(5, table('Stock', *ROWS))}{NOTES}</draw:page>"
    ),
}


def main():
    spaces = " ".join(f'xmlns:{k}="urn:oasis:names:tc:opendocument:xmlns:{v}:1.0"' for k, v in NAMES.items())
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(FOLDER / "libreoffice.zip", "w") as archive:
        for (kind, suffixes), body in BODIES.items():
            source = Path(name, f"a.fod{kind[0]}")
            source.write_text(
                f'<?xml version="1.0"?><office:document {spaces} office:version="1.3" '
                f'office:mimetype="application/vnd.oasis.opendocument.{kind}">'
                f"<office:automatic-styles>{STYLES}</office:automatic-styles>"
                f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
            )
            for suffix in suffixes.split():
                subprocess.run(
                    ["soffice", "--headless", "--convert-to", suffix, source], cwd=name, check=True
                )
                archive.write(Path(name, f"a.{suffix}"), f"a.{suffix}", zipfile.ZIP_DEFLATED, 9)
        for stem, suffix in (("form", "doc"), ("symbols", "doc"), ("symbols", "rtf"), ("symbols", "odt")):
            command = ["soffice", "--headless", "--convert-to", suffix, FOLDER / f"{stem}.docx"]
            subprocess.run(command, cwd=name, check=True)
            archive.write(Path(name, f"{stem}.{suffix}"), f"{stem}.{suffix}", zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
