import numpy as np
import pytest

from knngraph.backends.cpu.loops import Workers
from knngraph.backends.cpu.routing import Hierarchy, Trials, link_missed_goals
from knngraph.progress import Progress


@pytest.mark.parametrize(("choices", "most", "source"), [(1, 4, 2), (2, 4, 1), (1, 2, 1)])
def test_a_missed_goal_gets_one_edge_from_a_good_row_with_room(choices, most, source):
    """The rows lie on a line. Nothing leads to row 3, so the search for it ends at rows 2 and 1."""
    x, edges = np.arange(4, dtype="f4")[:, None], np.full((4, 4), -1, "i4")
    edges[0, 0], edges[1, 0], edges[2, :2] = 1, 2, (0, 1)
    graph = Hierarchy(edges, np.zeros(1, "i8"), np.arange(4, dtype="i4"), 0)
    trials = Trials(x, np.array([3]), np.array([[3]]), np.zeros(1), 3, choices=choices)
    assert link_missed_goals(Workers(Progress()), x, False, graph, 0, trials, most) == 1
    assert np.nonzero(edges == 3)[0].tolist() == [source]
