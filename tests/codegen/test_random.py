from tests.codegen.check import check
from tests.codegen.oracle import needs_micro


@needs_micro
def test_random_graphs_give_the_interpreters_results():
    compared, faults = check([*range(23), 1249])
    assert faults == {}
    assert compared > 20
