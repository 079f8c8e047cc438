"""Our immutable classes behave as the standard library's."""

import copy
import dataclasses

import pytest

from headrace._immutable import immutable, immutable_by_identity

by_value = pytest.mark.parametrize("decorate", [immutable, dataclasses.dataclass(frozen=True)])


def classes(decorate):
    @decorate
    class Base:
        size: int
        hidden: tuple = dataclasses.field(default_factory=tuple, repr=False)

    @decorate
    class Derived(Base):
        mode: str = "same"

    @decorate
    class Twin(Base):
        pass

    return Base, Derived, Twin


@by_value
def test_fields_decide_equality_and_are_shown(decorate):
    base, derived, twin = classes(decorate)
    x = derived(mode="valid", size=3)
    assert list(vars(x).items()) == [("size", 3), ("hidden", ()), ("mode", "valid")]
    assert repr(x).endswith(".Derived(size=3, mode='valid')")
    assert {x: 1}[derived(3, (), "valid")] and x == copy.deepcopy(x)
    assert dataclasses.replace(x, mode="same") == derived(3) != x
    assert base(3) != twin(3) and base(3) != base(3, (1,))


@by_value
def test_wrong_arguments_and_changes_are_refused(decorate):
    base, *_ = classes(decorate)
    for values, named in [((), {}), ((1, 2, 3), {}), ((1,), {"size": 1}), ((1,), {"sise": 1})]:
        with pytest.raises(TypeError):
            base(*values, **named)
    with pytest.raises(dataclasses.FrozenInstanceError):
        base(1).size = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del base(1).size


def test_objects_by_identity_equal_only_themselves():
    base, *_ = classes(immutable_by_identity)
    assert len({x := base(1), x, base(1)}) == 2
