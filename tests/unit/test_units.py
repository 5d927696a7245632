import pytest

from tandem.api.site import Node
from tandem.api.units import amount
from tandem.rollout.node_fit import could_run

QUANTITIES = {
    ".5Ti": 2**39, "5.Gi": 5 * 2**30, "1Ei": 2**60, "1Pi": 2**50, "+1": 1, "-1.5": -1.5, " 2Ki ": 2048,
    "1e+3": 1000, "1E3": 1000, "25e-2": 0.25, "1E": 10**18, "1k": 1000, "1.5M": 1_500_000,
    "100m": 0.1, "500000u": 0.5, "250000000n": 0.25, "1e999": 2**63, 8: 8, 0.5: 0.5, 1e-07: 1e-07,
}  # fmt: skip


@pytest.mark.parametrize(("quantity", "value"), QUANTITIES.items())
def test_every_form_of_a_kubernetes_quantity_has_its_value(quantity, value):
    assert amount(quantity) == value


@pytest.mark.parametrize("text", ["", "Gi", "1K", "1GB", "1ki", "1e3Gi", "1.2.3", "1 Gi", "inf", None])
def test_what_is_no_quantity_counts_as_nothing(text):
    assert amount(text) == 0


def test_half_a_tebibyte_does_not_fit_a_small_node():
    small, large = (Node(name, compute={"memory": size}) for name, size in (("small", 2**30), ("large", 2**40)))
    pod = {"containers": [{"resources": {"requests": {"memory": ".5Ti"}}}]}
    assert could_run(pod, [small, large]) == [large]
