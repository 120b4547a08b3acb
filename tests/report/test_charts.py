from circle_rewrite.report.charts import bytes_in_use


def test_the_arena_has_one_figure_for_each_operator():
    an_input, in_its_place, an_output = (0, 32, 0, 1), (0, 16, 1, 2), (32, 16, 2, 2)
    assert bytes_in_use([an_input, in_its_place, an_output]) == [32, 32]
