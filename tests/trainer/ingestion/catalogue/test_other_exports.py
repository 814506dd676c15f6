"""Localized catalogues, API responses, less common shop systems, and negated flags such as `discontinued`."""

import json

import pytest

from tests.support.catalogues import build_catalogue, get_available_products, get_column, get_parents

WOOCOMMERCE_HEADERS = [
    "ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Regular price,Categories,Images,Parent",
    "ID,Typ,Artikelnummer,Name,Veröffentlicht,Sichtbarkeit im Katalog,Vorrätig?,Regulärer Preis,Kategorien,Bilder,"
    "Übergeordnetes Produkt",
    "ID,Type,UGS,Nom,Publié,Visibilité dans le catalogue,En stock ?,Tarif régulier,Catégories,Images,Parent",
    "ID,Tipo,SKU,Nombre,Publicado,Visibilidad en el catálogo,¿Existencias?,Precio normal,Categorías,Imágenes,Superior",
]


@pytest.mark.parametrize("header", WOOCOMMERCE_HEADERS)
def test_woocommerce_reads_the_same_in_each_language(header):
    catalogue = build_catalogue(
        f'{header}\n1,variable,A,Cup,1,visible,1,,"Tea, Sale","//x/a.jpg, //x/b.jpg",\n'
        "2,variation,A-S,Cup - S,1,visible,1,4.5,,,id:1\n3,simple,B,Pot,1,hidden,1,5,,,\n"
        "4,simple,C,Jug,-1,visible,1,5,,,\n5,simple,D,Jar,1,visible,0,5,,,\n"
    )
    assert get_available_products(catalogue) == {"A"}
    attributes = [get_column(catalogue, name)["A"] for name in ("title", "price", "category", "image")]
    assert attributes == ["Cup", 4.5, "Tea|Sale", "//x/a.jpg"]


def test_empty_comma_rows_do_not_make_pipe_the_separator():
    catalogue = build_catalogue("item_id,tags\nA,red|tall|new\nB,red|tall|old\nC,red|old\n,\n,\n")
    assert get_available_products(catalogue) == {"A", "B", "C"}


def test_cell_containing_column_names_is_not_a_header():
    assert get_available_products(build_catalogue("sku,notes\nA,brand|type|stock\nB,a|b|c\n")) == {"A", "B"}


def test_a_feed_may_start_with_a_comment():
    assert get_available_products(
        build_catalogue("<!-- feed --><rss><channel><item><id>A</id></item></channel></rss>")
    ) == {"A"}


def test_numbered_parent_is_resolved_without_a_detected_system():
    assert get_parents(build_catalogue("ID,SKU,Parent\n20,J,\n21,J-S,id:20\n")) == {"J-S": "J"}


@pytest.mark.parametrize(
    "header",
    [
        "Référence;Nom;Prix;Quantité",
        "Internal Reference;Name;Sales Price;Quantity On Hand",
        "ProductKey;ProductName;ListPrice;UnitsInStock",
        "Codice articolo;Nome prodotto;Prezzo;Quantità",
    ],
)
def test_columns_are_matched_by_synonyms(header):
    catalogue = build_catalogue(f"{header}\nA;Cup;4,50;3\nB;Pot;5;0\n")
    assert (
        get_available_products(catalogue),
        get_column(catalogue, "title")["A"],
        get_column(catalogue, "price")["A"],
    ) == (
        {"A"},
        "Cup",
        4.5,
    )


def test_synonym_match_does_not_overwrite_an_exact_match():
    catalogue = build_catalogue("sku,nom\nA,Tasse\n", previous=build_catalogue("sku,title\nA,Cup\n"))
    assert (get_column(catalogue, "title"), get_column(catalogue, "nom")) == ({"A": "Cup"}, {"A": "Tasse"})


@pytest.mark.parametrize("name", ["discontinued", "Out of stock", "is_deleted", "Archived"])
@pytest.mark.parametrize(
    ("true_value", "false_value"), [("true", "false"), ("1", "0"), ("1.0", "0.0"), ("Y", "N"), ("x", "")]
)
def test_true_in_a_withdrawn_column_makes_the_product_unavailable(name, true_value, false_value):
    assert get_available_products(build_catalogue(f"sku,{name}\nA,{false_value}\nB,{true_value}\nC,\n")) == {"A", "C"}


def test_discontinued_variant_leaves_other_variants_available():
    assert get_available_products(
        build_catalogue("sku,parent,discontinued\nA-S,A,discontinued\nA-M,A,\nB-S,B,yes\n")
    ) == {"A"}


def test_shopify_json_product_without_published_at_is_unavailable():
    products = [
        {
            "handle": sku.lower(),
            "title": sku,
            "status": "active",
            "published_at": published_at,
            "variants": [{"sku": sku}],
        }
        for sku, published_at in [("A", "2026-01-01T00:00:00Z"), ("B", None)]
    ]
    assert get_available_products(build_catalogue(json.dumps({"products": products}))) == {"A"}


def test_images_and_categories_may_be_lists_of_objects():
    product = {"sku": "A", "name": "Cup", "regular_price": "5", "categories": [{"name": "Tea"}, {"name": "Sale"}]}
    catalogue = build_catalogue(
        json.dumps([product | {"images": [{"name": "a", "src": "//x/a.jpg"}, {"src": "//x/b.jpg"}]}])
    )
    assert (get_column(catalogue, "category"), get_column(catalogue, "image")) == (
        {"A": "Tea|Sale"},
        {"A": "//x/a.jpg"},
    )


def test_bigcommerce_untracked_stock_is_available_under_its_sku():
    header = "Product ID,Product Code/SKU,Product Visible?,Track Inventory,Current Stock Level"
    assert get_available_products(build_catalogue(f"{header}\n1,A,Y,none,0\n2,B,N,none,0\n3,C,Y,by product,0\n")) == {
        "A"
    }


def test_prestashop_inactive_product_is_unavailable():
    catalogue = build_catalogue("Product ID;Active (0/1);Name *;Price tax included\n1;1;Tee;3\n2;0;Mug;4\n")
    assert (get_available_products(catalogue), get_column(catalogue, "price")["1"]) == ({"1"}, 3)


def test_square_item_without_sku_uses_its_name_as_id():
    catalogue = build_catalogue(
        "Token,Item Name,Variation Name,SKU,Archived\n1,Cup,Regular,A,N\n2,Scone,Regular,,N\n3,Pot,,B,Y\n"
    )
    assert get_available_products(catalogue) == {"A", "Scone"}


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("created_at", "46095", "2026-03-14"),
        ("release_date", "46095.5", "2026-03-14T12:00:00Z"),
        ("added", "14.3.26", "2026-03-14"),
        ("created_by", "46095", 46095),
        ("version", "14.3.26", "14.3.26"),
        ("weight", "\uff11\uff12\uff10\uff10", 1200),
    ],
)
def test_spreadsheet_dates_and_full_width_digits_are_parsed(name, cell, expected):
    assert get_column(build_catalogue(f"sku,{name}\nA,{cell}\n"), name) == {"A": expected}


def test_name_is_the_fallback_id_except_in_heading_rows():
    catalogue = build_catalogue('sku,name,price\n,Kitchen,\nA,Cup,3\n,"Fruit\nscone",2\n,Total,5\n')
    assert get_available_products(catalogue) == {"A", "Fruit scone"}


def test_continuation_row_is_not_a_product():
    assert get_available_products(build_catalogue("sku,store_view_code,name\nA,,Cup\n,de,Tasse\n")) == {"A"}


def test_wix_variants_belong_to_the_first_row_of_their_handle():
    catalogue = build_catalogue(
        "handleId,fieldType,name,sku,visible,inventory,productOptionDescription1\n"
        "p1,Product,Scarf,A,true,InStock,\n"
        "p2,Product,Jumper,,true,,S;M\np2,Variant,,J-S,false,4,S\np2,Variant,,,true,2,M\n"
        "p3,Product,Cap,C,true,InStock,S\np3,Variant,,C-S,true,OutOfStock,S\n"
        "p4,Product,Belt,B,false,,S\np4,Variant,,B-S,true,3,S\n"
        "p5,Product,Sock,,true,,S\np5,Variant,,S-S,false,3,S\n"
    )
    assert get_available_products(catalogue) == {"A", "Jumper"}
    assert get_parents(catalogue).items() >= {"J-S": "Jumper", "Jumper - M": "Jumper", "C-S": "C", "B-S": "B"}.items()


@pytest.mark.parametrize("amounts", [("4.00 EUR", "1200.50 EUR"), ("$4", "$1,200.50"), ("4,00 €", "1.200,50€")])
def test_amounts_of_one_currency_are_numbers(amounts):
    catalogue = build_catalogue('sku,sale_price\nA,"{}"\nB,"{}"\nC,\n'.format(*amounts))
    assert get_column(catalogue, "sale_price") == {"A": 4, "B": 1200.5, "C": None}


@pytest.mark.parametrize("amounts", [("4 EUR", "5 USD"), ("4 PCS", "5 PCS"), ("$", "$$")])
def test_other_units_and_mixed_currencies_stay_text(amounts):
    assert tuple(get_column(build_catalogue("sku,x\nA,{}\nB,{}\n".format(*amounts)), "x").values()) == amounts
