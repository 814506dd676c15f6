"""SVG images of the synthetic shop's products, whose titles are a style followed by a product type."""

import tomllib
from pathlib import Path

_DRAWINGS = tomllib.loads(Path(__file__).with_name("pictures.toml").read_text(encoding="utf-8"))
CATEGORIES = list(_DRAWINGS["shapes"])
_PRODUCT_SHAPES = {name: paths for shapes in _DRAWINGS["shapes"].values() for name, paths in shapes.items()}
_SVG_TEMPLATE = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100"
 stroke-linecap="round" stroke-linejoin="round">
<path d="M0 0h100v100H0z" fill="{background}"/><path d="M0 72h100v28H0z" fill="{shade}" opacity=".14"/>
<path d="{back_strokes}" fill="none" stroke="{shade}" stroke-width="4"/>
<path d="{body}" fill="{colour}" stroke="{shade}" stroke-width="1.2"/>
<path d="{detail_strokes}" fill="none" stroke="{shade}" stroke-width="1.2"/></svg>"""


def render_product_svg(title: str) -> str:
    """Return an SVG image for `title`. The title is never written into it. An unknown product type is a box."""
    style, _, product_type = title.partition(" ")
    colour, shade, background = _DRAWINGS["styles"].get(style, _DRAWINGS["styles"]["Ivory"])
    body, back_strokes, detail_strokes = _PRODUCT_SHAPES.get(product_type, _PRODUCT_SHAPES["lunch box"])
    return _SVG_TEMPLATE.format(
        colour=colour,
        shade=shade,
        background=background,
        body=body,
        back_strokes=back_strokes,
        detail_strokes=detail_strokes,
    )
