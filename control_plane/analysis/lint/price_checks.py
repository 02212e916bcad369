"""Compares the pool's prices with the vendors' list prices."""

from collections.abc import Iterator

from control_plane.analysis.lint.findings import Finding
from control_plane.analysis.list_prices import LIST_CURRENCY, ListPrice, find_list_price
from control_plane.common.key_input import format_amount
from runtime_agent.common.messages import Message
from runtime_agent.rules import Config
from runtime_agent.rules.pool import Model
from runtime_agent.rules.schema import quote_value

MAX_PRICE_RATIO = 2.5  # allows a batch discount, and a cloud's surcharge
_PER_MILLION_RATIO = 400


def check_prices(config: Config, models: list[Model]) -> Iterator[Finding]:
    """Yield a note for each model that has a list price, and either no price or one far from it."""
    for model in models if config.rules.currency == LIST_CURRENCY else ():
        if not (listed := find_list_price(model.provider, model.model)):
            continue
        stated = config.data["models"][model.name]
        if model.compute_cost(0, 0) is None:
            message = Message(
                "%(model)s has no price; %(vendor)s lists %(fields)s",
                model=quote_value(model.name),
                vendor=listed.vendor,
                fields=", ".join(
                    f"{name}: {format_amount(price)}"
                    for name, price in listed.fields.items()
                    if "cost" in name
                ),
            )
            yield Finding("list-price", "note", message, ("models", model.name))
        elif finding := next(_iter_deviations(model, stated, listed), None):
            yield finding


def _iter_deviations(model: Model, stated: dict[str, float], listed: ListPrice) -> Iterator[Finding]:
    input_price, output_price = listed.fields["input_cost_per_k"], listed.fields["output_cost_per_k"]
    # One price for both directions is a blend, so any value between the two is plausible.
    ranges = {name: (price, price) for name, price in listed.fields.items() if "cost" in name}
    ranges["cost_per_k"] = input_price, max(input_price, output_price)
    for field, (low, high) in ranges.items():
        price = stated.get(field)  # 0 is a model that the team hosts itself
        if price and low and not low / MAX_PRICE_RATIO <= price <= high * MAX_PRICE_RATIO:
            message = Message(
                "%(field)s of %(model)s is %(price)s, and %(vendor)s lists %(listed)s US dollars for 1,000 "
                "tokens; %(hint)s",
                field=quote_value(field),
                model=quote_value(model.name),
                price=format_amount(price),
                vendor=listed.vendor,
                listed="–".join(dict.fromkeys(map(format_amount, (low, high)))),
                hint=Message("this looks like the price of a million tokens")
                if price > low * _PER_MILLION_RATIO
                else Message('check the price, or set "currency"'),
            )
            yield Finding("unusual-price", "note", message, ("models", model.name, field))
