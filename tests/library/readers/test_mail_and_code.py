import base64
from email.message import EmailMessage

import pytest
from support.document_cases import pieces_of

from stoker import Library
from stoker.cli.use.documents import place_of
from stoker.errors import InputError
from stoker.library.readers import read_document

COUNT = "The warehouse is counted every Wednesday morning."


def mail(subject="Stock", body=COUNT, **attachments):
    message = EmailMessage()
    message["Subject"], message["From"] = subject, "Ann <ann@example.com>"
    message["Date"] = "Thu, 1 Feb 2024 09:30:00 +0100"
    message.set_content(body)
    for name, content in attachments.items():
        message.add_attachment(content, "application", "octet-stream", filename=name)
    return message


def test_an_attachment_is_cited_by_its_name_and_place(tmp_path):
    files = {"../价格.csv": b"item,price\nlamp,3\n", "a.zip": b"PK", "empty.txt": b""}
    (path := tmp_path / "a.eml").write_bytes(bytes(mail(**files)))
    with Library(tmp_path / "a.db", embedder=None, reranker=None) as library:
        unknown, empty = library.add(path).warnings
        row, body = library.search("lamp")[0], library.search("warehouse")[0]
    assert (row.text, place_of(row)) == (
        "item: lamp | price: 3",
        f"{path}, attachment ../价格.csv, line 2, Stock (2024-02-01)",
    )
    assert (body.attachment, body.lines, body.text.endswith(COUNT)) == (None, None, True)
    assert unknown.startswith(f"{path} (attachment a.zip) is of no type")
    assert empty == f"{path} (attachment empty.txt) is empty."


def test_a_box_of_messages(tmp_path):
    rich = mail("Prices", "See the table.")
    rich.add_alternative("<table><tr><th>Item<th>Price<tr><td>Lamp<td>3</table>", "html")
    messages = (mail(body="From here on, we count.\n>From the start."), rich)
    box = b"".join(b"From ann@example.com Thu Feb  1 09:30:00 2024\n%b\n" % bytes(each) for each in messages)
    (path := tmp_path / "a.mbox").write_bytes(box)
    blocks = read_document(path).blocks
    assert blocks[0].text == "Subject: Stock\nFrom: Ann <ann@example.com>\nDate: 2024-02-01 09:30 +0100"
    assert "From here on, we count.\nFrom the start." in "\n".join(block.text for block in blocks)
    assert (blocks[-1].heading, blocks[-1].text) == ("Prices (2024-02-01)", "Item: Lamp | Price: 3")


def test_gbk_that_calls_itself_gb2312(tmp_path):
    name = "朱镕基".encode("gbk")
    head = b"Subject: =?gb2312?B?%b?=\r\nTo: %b\r\nContent-Type: text/plain; charset=gb2312\r\n\r\n"
    (piece,) = pieces_of(tmp_path / "a.eml", head % (base64.b64encode(name), name) + name)
    assert piece.text == "Subject: 朱镕基\nTo: 朱镕基\n\n朱镕基"


def test_mail_within_mail_has_a_limit(tmp_path):
    message = mail()
    for _ in range(10):
        message = mail(**{"b.eml": bytes(message)})
    (path := tmp_path / "a.eml").write_bytes(bytes(message))
    assert "the limit is 8" in read_document(path).warnings[0]
    path.write_bytes(b"Content-Type: message/rfc822\n\n" * 2000 + b"Text.")
    with pytest.raises(InputError, match="nested too deeply"):
        read_document(path)


def test_code_stands_under_its_definition(tmp_path):
    code = "import os\n\nclass Shop:\n    tax = 2\n\n"
    code += "    # In euros.\n    def price(self):\n        return 3\n\nShop()\n"
    assert [(piece.heading, piece.lines) for piece in pieces_of(tmp_path / "a.py", code)] == [
        (None, (1, 1)),
        ("Shop", (3, 4)),
        ("Shop > price", (6, 8)),
        (None, (10, 10)),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "db:\n  password: hunter2\n  port: 5432"),
        ("a.json", '{"apiKey": "hunter2", "port": 5432}'),
        ("a.ini", "[db]\nurl = postgres://ann:hunter2@host:5432/shop"),
        ("a.xml", "<db><password>hunter2</password><port>5432</port></db>"),
        ("a.py", "SECRET_KEY = 'hunter2'\nPORT = 5432"),
        ("a.txt", "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----\nPort 5432"),
        ("a.md", f"# Port 5432\n![logo](data:image/png;base64,{'hunter2' * 20})"),
    ],
)
def test_secrets_and_bytes_are_not_indexed(tmp_path, name, text):
    found = "".join(piece.text for piece in pieces_of(tmp_path / name, text))
    assert ("5432" in found, "hunter2" in found) == (True, False)


def test_a_walk_passes_over_keys_and_installed_code(tmp_path):
    unwanted = (
        ".env",
        "prod.env",
        "id_rsa",
        "site.pem",
        "client_secret.json",
        "package-lock.json",
        "a.min.js",
    )
    for name in (*unwanted, "node_modules/a/a.js", "env/pyvenv.cfg", "env/a.py", "src/tokens.py", "Makefile"):
        (path := tmp_path / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(COUNT)
    with Library(tmp_path / "a.db", embedder=None, reranker=None) as library:
        library.add(tmp_path / "app")
        assert {document.source for document in library.documents()} == {
            str(path),
            str(tmp_path / "app/src/tokens.py"),
        }
        assert library.add(tmp_path / "app/node_modules").added == 1
