"""Pickling dataclasses without their cached properties, which may hold lambdas or PyMC models."""

from dataclasses import fields
from typing import Any


def get_field_values(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
