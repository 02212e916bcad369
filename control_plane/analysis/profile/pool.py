"""A model pool from a config or a bare `models:` file, and the prices of the models that a log names."""

from dataclasses import dataclass
from typing import Any, Literal

from control_plane.analysis.list_prices import LIST_CURRENCY, find_list_price
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.stats import MAX_NAME_LENGTH
from runtime_agent.rules import Config, document, validate_config
from runtime_agent.rules.normalization import normalize_data
from runtime_agent.rules.pool import Model, compile_model

MAX_LOOKED_UP_MODELS = 200
_POOL_FIELDS = ("currency", "assumed_output_tokens", "escape_message", "models")

type PriceSource = Literal["log", "pool", "list"]


@dataclass(frozen=True)
class ModelPool:
    """A config with no routes. `list_priced` names its models that had no price, and got their list price."""

    config: Config
    list_priced: tuple[str, ...]

    @property
    def chat_models(self) -> list[Model]:
        """The models that a route can use."""
        return [model for model in self.config.rules.models.values() if model.kind == "chat"]


def load_pool(source: str | bytes) -> ModelPool:
    """Read the pool of a config, whose routes are ignored. Raises `ConfigError`."""
    data, locator = document.parse_with_locator(document.decode_source(source))
    try:
        data = normalize_data(data)
        if isinstance(data, dict) and isinstance(models := data.get("models"), dict):
            data = {name: data[name] for name in _POOL_FIELDS if name in data}
            # A pool with no ranked model is valid only with a default route.
            for name, fields in models.items():
                if isinstance(fields, dict) and fields.get("kind") != "embedding":
                    data.setdefault("default", {"target": name})
        config = validate_config(data)
    except ConfigError as error:
        raise ConfigError(document.attach_positions(error.problems, locator)) from None
    prices = {
        model.name: {field: price for field, price in listed.fields.items() if "cost" in field}
        | _get_long_prompt_field(model, listed.fields)
        for model in list(config.rules.models.values())[:MAX_LOOKED_UP_MODELS]
        if config.rules.currency == LIST_CURRENCY
        and model.kind == "chat"
        and model.compute_cost(0, 0) is None
        and (listed := find_list_price(model.provider, model.model))
    }
    models = {
        name: fields | {field: price for field, price in prices.get(name, {}).items() if field not in fields}
        for name, fields in config.data["models"].items()
    }
    return ModelPool(validate_config(config.data | {"models": models}), tuple(prices))


def _get_long_prompt_field(model: Model, listed_fields: dict[str, Any]) -> dict[str, Any]:
    tier = listed_fields.get("long_prompt")
    is_reachable = tier and (model.context_window is None or tier["above_tokens"] < model.context_window)
    return {"long_prompt": tier} if is_reachable else {}


@dataclass(frozen=True)
class LoggedModel:
    """A model that a log names. `pool_name` is None if the pool lacks it, and `priced` if it has no price."""

    pool_name: str | None = None
    priced: Model | None = None
    price_source: PriceSource = "list"


class ModelResolver:
    """Finds a log's models in the pool, by pool name or upstream name, and then in the list prices."""

    def __init__(self, pool: ModelPool | None) -> None:
        self.unpriced_names: list[str] = []
        self._has_list_currency = pool is None or pool.config.rules.currency == LIST_CURRENCY
        self._lookup_count = 0
        self._models: dict[str, LoggedModel] = {}
        models = pool.config.rules.models.values() if pool else ()
        for name, model in [(model.model, model) for model in models] + [(m.name, m) for m in models]:
            priced = None if model.compute_cost(0, 0) is None else model
            is_listed = pool is not None and model.name in pool.list_priced
            self._models[name] = LoggedModel(model.name, priced, "list" if is_listed else "pool")

    def resolve_model(self, name: str) -> LoggedModel:
        """Return the model called `name`. After MAX_LOOKED_UP_MODELS other names, a new one has no price."""
        if (logged := self._models.get(name)) is None:
            if self._lookup_count == MAX_LOOKED_UP_MODELS or len(name) > MAX_NAME_LENGTH:
                return LoggedModel()
            self._lookup_count += 1
            logged = self._models[name] = self._look_up_model(name)
        if logged.priced is None and name not in self.unpriced_names:
            self.unpriced_names.append(name)
        return logged

    def _look_up_model(self, name: str) -> LoggedModel:
        provider, _, upstream_model = name.rpartition("/")
        if upstream_model in self._models:
            return self._models[upstream_model]
        if self._has_list_currency and (listed := find_list_price(provider, upstream_model)):
            return LoggedModel(priced=compile_model(name, listed.fields | {"provider": provider}))
        return LoggedModel()
