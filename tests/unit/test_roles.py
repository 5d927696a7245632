import pytest

from tandem.api.roles import ROLES
from tandem.api.spec import Spec
from tandem.autoscaling.needs import Needs


def test_the_table_has_every_pool_of_a_spec_in_order():
    spec = Spec.model_validate({"model": {"name": "org/m"}} | {role: {} for role in ROLES})
    assert list(spec.pools) == list(ROLES)


def test_an_unknown_role_is_not_scaled_as_decode():
    with pytest.raises(KeyError, match="rerank"):
        Needs("rerank")
