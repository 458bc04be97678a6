import pytest

from vemodels import InputError, Spaces

PAIRS = Spaces(6, 2, vectors=False, digits=((1, 2), (0, 3)))


def test_a_compound_observation_has_one_index():
    assert [PAIRS.encode((first, second)) for first in (1, 2) for second in range(3)] == [*range(6)]


@pytest.mark.parametrize("spaces", [PAIRS, Spaces(6, 2, vectors=False)])
@pytest.mark.parametrize("observation", [[], [1, 1, 1], [1, 3], 6])
def test_an_observation_outside_a_finite_space_is_refused(spaces, observation):
    with pytest.raises(InputError, match="outside its own space"):
        spaces.encode(observation)
