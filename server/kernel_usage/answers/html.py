"""A document as one HTML file that works offline."""

import jinja2
from markupsafe import Markup

from kernel_usage.answers.document import Document, Picture, cell_text, is_numeric
from kernel_usage.answers.ownership import sealed


def to_html(title: str, document: Document) -> str:
    """Each picture is drawn by its own template, which lies with its feature."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernel_usage", ""), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}

    def drawn(picture: Picture) -> Markup:
        template = picture.template and environment.get_template(picture.template)
        return Markup(template.render(picture.context()) if template else "")

    page = environment.get_template("answers/page/page.html").render(
        title=title, document=document, drawn=drawn, cell_text=cell_text, is_numeric=is_numeric
    )
    return sealed(page)
