"""Titles of order lines that are not products. The export reader and the Shopify webhook share this rule."""

import re

_VERBOSE_PATTERN = r"""
    ((dotcom|standard|express|next\ day|free|extra|flat\ rate|international|uk)\ )?
    (postage|shipping|delivery|carriage|freight|handling|p\ ?&\ ?p|versand|versandkosten|porto|frais\ de\ port)
    (\ (and|&)\ (handling|packing|packaging))? (\ (fee|charge|cost|surcharge|protection|insurance)s?)?
  | (\w+\+?\ ){0,2} (shipping|delivery|package|parcel|order)\ (protection|insurance) (\ (by\ |-\ |\().+)?
  | (\w+\ ){0,2} (fee|surcharge|commission)s? | (bank|service|card)\ charges?
  | manual(\ (adjustment|entry|discount))? | (price\ )?adjust(ment)?s?(\ bad\ debt)?
  | discount | rounding | (sales\ )?tax | vat | tip | gratuity | custom\ amount | (sub|grand)?\ ?total
"""
# Matches a whole title, in the syntax that both `re` and Arrow's RE2 accept. Words are separated by " ", "_" or "-".
FEE_PATTERN = "^(?:" + re.sub(r"(?<!\\)\s", "", _VERBOSE_PATTERN).replace("\\ ", "[ _-]") + ")$"


def is_fee_title(title: str) -> bool:
    """Return whether the whole of `title` names postage, a fee, a tip, tax or an adjustment."""
    return re.match(FEE_PATTERN, title.strip(), re.IGNORECASE | re.ASCII) is not None
