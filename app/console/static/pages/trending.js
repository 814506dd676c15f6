// Trending page: trending products next to the best sellers.

import { renderCard, renderColumns, renderHeading } from "../components/layout.js";
import { renderProductList } from "../components/products.js";
import { previewList } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";

const LIST_LENGTH = 20;
const NO_TRENDING_MESSAGE = "Nothing sells clearly faster than it usually does, so shoppers get best sellers here.";

export function renderTrendingPage() {
  const trendingRegion = createAsyncRegion(async () => {
    const { items, note } = await previewList("trending", { k: LIST_LENGTH, fill: false });
    return renderProductList(items, { emptyText: note ?? NO_TRENDING_MESSAGE });
  });
  const bestSellersRegion = createAsyncRegion(async () => {
    const { items } = await previewList("popular", { k: LIST_LENGTH });
    return renderProductList(items.map((item) => (item.source === "popular" ? { ...item, explain: null } : item)));
  });
  return [
    renderHeading("Trending", "Sales of the last days against each product’s own usual rate, with chance discounted."),
    renderColumns(renderCard("Taking off", trendingRegion), renderCard("Best sellers", bestSellersRegion)),
  ];
}
