"""Each shop system's export, interpreted according to the vendor's documentation."""

# ruff: noqa: E501

import gzip
import json

import pytest

from item2vec import InputError
from tests.support.catalogues import build_catalogue, get_available_products, get_column, get_parents

MAGENTO = """sku,store_view_code,product_type,categories,name,product_online,visibility,qty,is_in_stock,configurable_variations
lamp,fr,simple,,Lampe,,,,,
lamp,,simple,"Root/Home/Lights,Root/Sale",Lamp,1,"Catalog, Search",3,1,
off,,simple,,Off,2,"Catalog, Search",3,1,
out,,simple,,Out,1,Catalog,0,0,
out,fr,simple,,Fini,,,,,
part,,simple,,Spare part,1,Not Visible Individually,3,1,
sock-1,,simple,,Sock 1,1,Not Visible Individually,0,0,
sock-2,,simple,,Sock 2,1,Not Visible Individually,1,1,
sock,,configurable,,Sock,1,"Catalog, Search",0,1,"sku=sock-1,size=1|size=2,sku=sock-2"
hat-1,,simple,,Hat 1,1,Not Visible Individually,1,1,
hat,,configurable,,Hat,1,"Catalog, Search",0,0,"sku=hat-1,size=1"
"""

SHOPIFY_OLD = """Handle,Title,Tags,Published,Option1 Value,Option2 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Image Src,Status
"""
SHOPIFY_NEW = """URL handle,Title,Tags,Published on online store,Option1 value,Option2 value,SKU,Inventory tracker,Inventory quantity,Continue selling when out of stock,Product image URL,Status
"""
SHOPIFY = """print,Print,"art, gift",TRUE,Default Title,,'0042,,0,deny,a.jpg,active
print,,,,,,,,,,b.jpg,
sofa,Sofa,,TRUE,Default Title,,SOFA,shopify,-2,CONTINUE,,active
out,Out,,TRUE,Default Title,,OUT,shopify,0,deny,,active
till,Till only,,FALSE,Default Title,,TILL,shopify,5,deny,,active
soap,Soap,,TRUE,Default Title,,,shopify,5,deny,,active
scarf,Scarf,,TRUE,Long,Red,,shopify,0,deny,,active
scarf,,,,Long,Blue,SCARF-B,shopify,1,deny,,
boot,Boot,,TRUE,40,,B40,shopify,0,deny,,active
boot,,,,,,,,,,c.jpg,
boot,,,,41,,B41,shopify,0,deny,,
bag,Bag,,TRUE,S,,,shopify,1,deny,,draft
bag,,,,L,,BAG-L,shopify,1,deny,,
"""

WOOCOMMERCE = r"""ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Stock,Regular price,Categories,Images,Parent
20,variable,,Apron,1,visible,1,4,,"Home > Kitchen, Pots\, pans","https://x.test/w_1,h_1/a.jpg, https://x.test/b.jpg",
21,variation,,Apron - Red,1,visible,0,parent,9,,,id:20
22,variation,apron-b,Apron - Blue,1,visible,backorder,parent,9,,,id:20
30,variable,secret,Secret,1,hidden,1,,,,,
31,variation,secret-1,Secret - 1,1,visible,1,,5,,,secret
40,simple,draft,Draft,'-1,visible,1,,5,,,
41,simple,private,Private,0,visible,1,,5,,,
42,simple,shop-only,Shop only,1,catalog,1,,5,,,
"""

FIELDS = """<g:id>{}</g:id><g:item_group_id>{}</g:item_group_id><g:availability>{}</g:availability>
<g:shipping><g:price>3.95 EUR</g:price></g:shipping><g:price>12.50 EUR</g:price>
<g:product_type>Home &gt; Tea</g:product_type><g:product_type>Gifts</g:product_type>
<title><![CDATA[Café & <thé>]]></title>"""
OFFERS = [("A", "A", "in_stock"), ("A2", "A", "out of stock"), ("B", "", "out_of_stock"), ("C", "", "preorder")]
GOOGLE_NAMESPACE = 'xmlns:g="http://base.google.com/ns/1.0"'
RSS = (
    '\n<?xml version="1.0" encoding="{}"?><rss ' + GOOGLE_NAMESPACE + "><channel><title>Shop</title>{}</channel></rss>"
)
ITEMS = "".join(f"<item>{FIELDS.format(*offer)}<link>https://x.test/</link></item>" for offer in OFFERS)
ENTRIES = "".join(f'<entry>{FIELDS.format(*offer)}<link href="https://x.test/"/></entry>' for offer in OFFERS)


def test_magento_export():
    catalogue = build_catalogue(MAGENTO)
    assert get_available_products(catalogue) == {"lamp", "sock"}
    assert get_parents(catalogue) == {"sock-1": "sock", "sock-2": "sock", "hat-1": "hat"}
    assert (get_column(catalogue, "title")["lamp"], get_column(catalogue, "title")["sock"]) == ("Lamp", "Sock")
    assert get_column(catalogue, "category")["lamp"] == "Root > Home > Lights|Root > Sale"


def test_magento_disabled_code_is_recognised_as_a_float():
    assert get_available_products(build_catalogue("sku,product_online\nA,1.0\nB,2.0\n")) == {"A"}


def test_magento_unmanaged_stock_is_available():
    header = "sku,product_online,is_in_stock,manage_stock,use_config_manage_stock\n"
    assert get_available_products(build_catalogue(header + "A,1,0,0,0\nB,1,0,0,1\nC,1,0,1,0\n")) == {"A"}


@pytest.mark.parametrize("header", [SHOPIFY_OLD, SHOPIFY_NEW], ids=["old", "new"])
def test_shopify_export(header):
    catalogue = build_catalogue(header + SHOPIFY)
    assert get_available_products(catalogue) == {"0042", "SOFA", "Soap", "scarf"}
    assert {"Scarf - Long / Red": "scarf", "Bag - S": "bag", "BAG-L": "bag"}.items() <= get_parents(catalogue).items()
    assert (get_column(catalogue, "image")["0042"], get_column(catalogue, "tags")["0042"]) == ("a.jpg", "art|gift")
    assert get_available_products(build_catalogue("sku,stock\n0042,0\nSOFA,0\nSoap,0\n", catalogue)) == {"0042", "SOFA"}


def test_shopify_url_defaults_to_the_handle():
    assert get_column(build_catalogue(SHOPIFY_NEW + SHOPIFY), "url")["scarf"] == "/products/scarf"
    previous = build_catalogue("sku,url\nSOFA,https://x.test/sofa\n")
    assert get_column(build_catalogue(SHOPIFY_NEW + SHOPIFY, previous), "url")["SOFA"] == "https://x.test/sofa"


def test_shopify_without_skus_uses_names_as_ids_instead_of_barcodes():
    assert get_available_products(
        build_catalogue("Handle,Title,Option1 Value,Variant SKU,Barcode\nsoap,Soap,Default Title,,12\n")
    ) == {"Soap"}


def test_shopify_json_export():
    def make_product(handle, *trackers):
        variants = [
            {"sku": f"{handle}-{n}", "title": "S", "inventory_quantity": 0, "inventory_management": tracker}
            for n, tracker in enumerate(trackers)
        ]
        return {"id": 1, "handle": handle, "title": handle.title(), "status": "active", "variants": variants}

    catalogue = build_catalogue(
        json.dumps({"products": [make_product("tee", "shopify", None), make_product("cap", "shopify", "shopify")]})
    )
    assert (get_available_products(catalogue), get_column(catalogue, "title")) == (
        {"tee"},
        {"tee": "Tee", "cap": "Cap"},
    )


def test_woocommerce_export():
    catalogue = build_catalogue(WOOCOMMERCE)
    assert get_available_products(catalogue) == {"Apron", "shop-only"}
    assert get_parents(catalogue) == {"Apron - Red": "Apron", "apron-b": "Apron", "secret-1": "secret"}
    assert get_column(catalogue, "image")["Apron"] == "https://x.test/w_1,h_1/a.jpg"
    assert get_column(catalogue, "category")["Apron"] == "Home > Kitchen|Pots, pans"


@pytest.mark.parametrize(
    ("text", "line_index"),
    [(MAGENTO, 8), (SHOPIFY_NEW + SHOPIFY, 8), (WOOCOMMERCE, 3)],
    ids=["Magento", "Shopify", "Woo"],
)
def test_a_variant_that_is_merged_alone_keeps_its_parent(text, line_index):
    lines, full_catalogue = text.splitlines(keepends=True), build_catalogue(text)
    merged = build_catalogue(lines[0] + lines[line_index], full_catalogue, merge=True)
    assert (get_parents(merged), get_available_products(merged)) == (
        get_parents(full_catalogue),
        get_available_products(full_catalogue),
    )


@pytest.mark.parametrize(
    "feed",
    [
        RSS.format("UTF-8", ITEMS).encode(),
        RSS.format("ISO-8859-1", ITEMS).encode("latin-1"),
        gzip.compress(RSS.format("UTF-8", ITEMS).encode()),
        f'<feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE_NAMESPACE}>{ENTRIES}</feed>'.encode("utf-8-sig"),
    ],
)
def test_google_merchant_feed(feed):
    catalogue = build_catalogue(feed)
    assert (get_available_products(catalogue), get_parents(catalogue)) == ({"A", "C"}, {"A2": "A"})
    assert catalogue.parts.products.to_pylist()[0] == {
        "item_id": "A",
        "title": "Café & <thé>",
        "category": "Home > Tea|Gifts",
        "price": 12.5,
        "url": "https://x.test/",
    }


def test_truncated_feed_is_rejected():
    with pytest.raises(InputError, match="cut short"):
        build_catalogue(RSS.format("UTF-8", ITEMS).removesuffix("</channel></rss>"))
