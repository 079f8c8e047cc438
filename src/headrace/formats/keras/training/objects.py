"""The serialised objects that `model.compile` was given: losses, optimisers and schedules."""

from __future__ import annotations

from typing import Any

from headrace.formats.common.json_fields import expected
from headrace.formats.keras.configs import plain_object

_PACKAGES = ("keras", "tf_keras", "tensorflow")


def read_object(given: Any) -> tuple[str, Any]:
    """The name of its class, and its config. A bare name has an empty one."""
    record = plain_object(given)
    name, config = record["class"], record["config"]
    return name, config if name == "function" else expected(config, dict)


def is_users_own(given: Any) -> bool:
    """Whether the file says that it lives outside Keras. Only .keras files name modules."""
    if not isinstance(given, dict) or "module" not in given:
        return False
    module = str(given["module"]).partition(".")[0]
    # Some versions give every function the module "builtins".
    return module not in _PACKAGES and (module, given.get("class_name")) != ("builtins", "function")
