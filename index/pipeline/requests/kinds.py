"""The list kinds. Routes, commands, batches, rules and exports all derive from this table."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import Field

from item2vec.index.core.errors import InputError
from item2vec.index.pipeline.requests.options import Cart, ItemListOptions, ListOptions, Ranking
from item2vec.index.rules.rule import RuleDefinition


class ListKind:
    def __init__(
        self, name: str, options_class: type[ListOptions], source_names: tuple[str, ...], summary: str
    ) -> None:
        """`source_names` are keys of `SOURCE_CLASSES`, in the order in which they fill the list."""
        self.name, self.options_class, self.source_names, self.summary = name, options_class, source_names, summary
        self.has_query = options_class is not ListOptions  # whether the list depends on query items
        self.has_cart = self.has_parameter("items")
        # The source of the first entries. `repurchase` may precede it, but has entries only for `purchased="only"`.
        self.primary_source = next(source for source in source_names if source != "repurchase")
        declarations = options_class.get_fast_paths().items()
        fused_options = {option for option, paths in declarations if self.primary_source in paths.fused}
        self.unfused_options = options_class.model_fields.keys() - fused_options
        self.batched_options = {option for option, paths in declarations if paths.batched}

    def has_parameter(self, parameter: str) -> bool:
        return parameter in self.options_class.model_fields

    def build_request(self, /, **parameters: Any) -> "ListRequest":
        """Validate `parameters` with `options_class`. Raise `InputError` if they are invalid."""
        options = self.options_class.from_arguments(**parameters)
        return ListRequest(self, options.get_query_ids(), options)


class ListRequest(NamedTuple):
    """`item_ids` is separate from `options`, so that requests for different items can share one options object."""

    kind: ListKind
    item_ids: list[str]
    options: ListOptions
    use_best_sellers: bool = False  # replace the kind's sources, as an experiment's `popular` arm does
    keeps_caller_order: bool = False  # only filter the candidates, as an experiment's `off` arm does

    @property
    def placement(self) -> str:
        return self.options.placement or self.kind.name


LIST_KINDS = {
    kind.name: kind
    for kind in (
        ListKind("similar", ItemListOptions, ("neighbours", "best_sellers"), "Items that are similar to this one."),
        ListKind(
            "bought-together",
            ItemListOptions,
            ("bought_together", "neighbours", "best_sellers"),
            "Items that are bought together with this one.",
        ),
        ListKind(
            "recommend",
            Cart,
            ("repurchase", "next_items", "profile_similarity", "best_sellers"),
            "Items to add to this cart, to show next, or to offer this customer.",
        ),
        ListKind(
            "rank",
            Ranking,
            ("candidates", "neighbours"),
            "Your own search results or category page, ranked for a shopper.",
        ),
        ListKind(
            "popular", ListOptions, ("repurchase", "best_sellers"), "Best sellers, with more weight on recent sales."
        ),
        ListKind(
            "trending",
            ListOptions,
            ("repurchase", "trending", "popular_by_buyers", "best_sellers"),
            "Items that sell faster than they usually do.",
        ),
    )
}

if TYPE_CHECKING:
    KindName = str
    ExportableKindName = str
else:
    KindName = Literal[tuple(LIST_KINDS)]
    ExportableKindName = Literal[
        tuple(name for name, kind in LIST_KINDS.items() if not kind.has_parameter("candidates"))
    ]


def get_list_kind(name: Any) -> ListKind:
    if not isinstance(name, str) or name not in LIST_KINDS:
        raise InputError(f"kind: it must be one of {', '.join(LIST_KINDS)}.", "kind")
    return LIST_KINDS[name]


class NewRule(RuleDefinition):
    # A rule as submitted by a caller. Unlike a stored rule, its `lists` may name only existing list kinds.
    lists: list[KindName] = Field(
        [], max_length=len(LIST_KINDS), description="Apply the rule only to this kind of list."
    )
