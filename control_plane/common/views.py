"""The base class of the read models that the domain returns to the console and the API."""

from pydantic import BaseModel, ConfigDict


class View(BaseModel):
    """An immutable read model that can be validated from an ORM object's attributes."""

    model_config = ConfigDict(from_attributes=True, frozen=True, use_attribute_docstrings=True)
