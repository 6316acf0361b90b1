"""Small PDF, DOCX and EPUB files, written by hand."""

import sys
import zipfile

from stoker.library.index.splitting import split
from stoker.library.readers import read_document

SCAN = b"q 612 0 0 792 0 0 cm BI /W 2 /H 2 /BPC 8 /CS /G ID \x10\x80\x80\x10 EI Q"
WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def pieces_of(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return split(read_document(path))


def typeset(*lines):
    """A page's drawing commands. A line is its text, or its text and size; an empty one leaves a gap."""
    commands, y = [], 750
    for line in lines:
        text, size = (line, 10) if isinstance(line, str) else line
        y -= size * 1.2
        commands.append(f"BT /F {size} Tf 72 {y} Td ({text}) Tj ET")
    return "\n".join(commands).encode()


def pdf(*pages, outline=(), filters="", trailer=""):
    """`outline` holds titles with their page numbers."""
    first_mark = 4 + 2 * len(pages)
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R /Outlines 3 0 R >>",
        f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] >>".encode(),
        f"<< /First {first_mark} 0 R >>".encode() if outline else b"<< >>",
    ]
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    for page in pages:
        contents = f"/Contents {len(objects) + 2} 0 R"
        objects.append(f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {font} {contents} >>".encode())
        objects.append(f"<< /Length {len(page)} {filters} >>\nstream\n".encode() + page + b"\nendstream")
    for place, (title, number) in enumerate(outline, 1):
        following = f"/Next {first_mark + place} 0 R" if place < len(outline) else ""
        objects.append(f"<< /Title ({title}) /Dest [{2 + 2 * number} 0 R /Fit] {following} >>".encode())
    content, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(content):010} 00000 n \n"
        content += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(content)}\n%%EOF\n"
    return content + (table + end).encode()


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def docx(path, body, prologue="", **parts):
    links = "".join(f'<Relationship Type="x/{kind}" Target="{kind}.xml"/>' for kind in parts)
    members = {
        f"word/{kind}.xml": f'<w:{kind} xmlns:w="{WORD}">{xml}</w:{kind}>' for kind, xml in parts.items()
    }
    members["word/document.xml"] = (
        f'{prologue}<w:document xmlns:w="{WORD}"><w:body>{body}</w:body></w:document>'
    )
    return zipped(path, members | {"word/_rels/document.xml.rels": f"<Relationships>{links}</Relationships>"})


def epub(path, chapters, *, nav=None, ncx=None, **others):
    """The archive and the manifest hold the chapters in the reverse of the spine's order."""
    items = [f'<item id="{name}" href="text/{name}%20.xhtml"/>' for name in reversed(chapters)]
    members = {f"book/text/{name} .xhtml": page for name, page in reversed(chapters.items()) if page}
    if nav:
        items.append('<item id="nav" href="nav.xhtml" properties="nav"/>')
        members["book/nav.xhtml"] = f'<html><body><nav epub:type="toc">{nav}</nav></body></html>'
    if ncx:
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
        members["book/toc.ncx"] = f"<ncx><navMap>{ncx}</navMap></ncx>"
    spine = "".join(f'<itemref idref="{name}"/>' for name in chapters)
    members["book/all.opf"] = (
        f"<package><manifest>{''.join(items)}</manifest><spine>{spine}</spine></package>"
    )
    members["META-INF/container.xml"] = '<container><rootfile full-path="book/all.opf"/></container>'
    return zipped(path, members | {f"META-INF/{name}.xml": xml for name, xml in others.items()})


def hide_ocr(monkeypatch, folder):
    """As if the extra were not installed, here and in the processes that readers start."""
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['rapidocr'] = None\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "rapidocr", None)
