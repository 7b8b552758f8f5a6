"""Results as one HTML file for review. It holds its thumbnails, and has no script."""

import html
import itertools
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from iconcap_edge._errors import InputError
from iconcap_edge._images import read_picture
from iconcap_edge._outputs import as_data_uri, printable
from iconcap_edge._results import Caption, Subject
from iconcap_edge._sources import READERS
from iconcap_edge._vocabulary import iconclass_uri

_THUMBNAIL, _QUALITY = 180, 60
_SECTION = 120  # cards that the browser lays out together, once they come into view
_FILTERS = {"all": "All", "unsure": "Unsure", "ok": "Sure", "error": "Failed"}


def write_html(results: Iterable[Caption | InputError], file: TextIO) -> None:
    file.write(Path(__file__).with_name("contact_sheet.html").read_text(encoding="utf-8"))
    counts: Counter[str] = Counter()
    remaining = iter(results)
    with ThreadPoolExecutor(READERS) as readers:
        while section := list(itertools.islice(remaining, _SECTION)):
            statuses = [result.status for result in section]
            counts.update(statuses)
            cards = "\n".join(readers.map(_card, section))
            file.write(f'<section class="{" ".join(sorted({*statuses}))}">\n{cards}\n</section>\n')
    counts["all"] = counts.total()
    labels = (
        f'<label for="{k}">{name} <b>{counts[k]:,}</b></label>' for k, name in _FILTERS.items()
    )
    file.write(f"</main>\n<nav>{''.join(labels)}</nav>\n</body>\n</html>\n")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _card(result: Caption | InputError) -> str:
    if isinstance(result, InputError):
        body = f'<div class="none">Failed</div><h2>{_text(result.message)}</h2>'
    else:
        marks = [mark for mark in (result.status, result.origin) if mark in ("unsure", "approved")]
        body = (
            f'{_thumbnail(result.source)}<h2 lang="{_text(result.language)}">'
            f"{''.join(f'<mark>{mark}</mark> ' for mark in marks)}{_text(result.caption)}</h2>"
            f"<ul>{''.join(map(_subject, result.subjects))}</ul>"
        )
    return f'<article class="{result.status}">{body}<p>{_text(result.source)}</p></article>'


def _thumbnail(source: str) -> str:
    try:
        if not Path(source).is_file():
            return '<div class="none">File not found</div>'
        image = read_picture(source, _THUMBNAIL).image
    except InputError:
        return '<div class="none">No picture</div>'
    return f'<img loading="lazy" alt="" src="{as_data_uri(image, _THUMBNAIL, _QUALITY)}">'


def _subject(subject: Subject) -> str:
    notation = _text(subject.notation)
    if subject.uri:  # made anew, as a file of results could hold any address
        notation = f'<a href="{iconclass_uri(subject.notation)}">{notation}</a>'
    kind = ' class="accepted"' if subject.accepted else ""
    return f"<li{kind}><b>{subject.confidence:.2f}</b> {notation} {_text(subject.text)}</li>"
