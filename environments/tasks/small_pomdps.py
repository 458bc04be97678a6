"""The eight small POMDPs of the general value discrepancy paper."""

import numpy as np

from vemodels.environments.exact import POMDPEnv
from vemodels.environments.wrappers.last_action import fold_last_action
from vemodels.errors import check_count
from vemodels.tabular.mdp import MDP
from vemodels.tabular.pomdp import POMDP, check_size

_COMPASS = {"north": (-1, 0), "south": (1, 0), "east": (0, 1), "west": (0, -1)}
# Appendix B of the paper doubles its steps on two tasks.
_LONGER_TRAINING = {("memory", "paper"): {"memory_steps": 100_000, "policy_steps": 100_000}}


class TMaze(POMDPEnv):
    """The first cell shows which way to turn after a corridor whose cells all look alike.

    `corridor` is the number of those cells. The correct turn pays 4 and the wrong one −0.1. A state
    is numbered 2·cell + goal, and the last state is terminal.
    """

    _command_defaults = _LONGER_TRAINING

    def __init__(self, corridor: int = 5, *, render_mode: str | None = None) -> None:
        junction = 2 * (check_count("corridor", corridor) + 1)
        end = junction + 2
        check_size(4, end + 1, 5)
        states = np.arange(end + 1)
        turn = np.where(states < junction, states, end)
        east = np.where(states < junction, states + 2, states)
        west = np.where(states < 2, states, states - 2)
        rewards = np.zeros((4, end + 1))
        rewards[:2, junction:end] = [[4, -0.1], [-0.1, 4]]
        pomdp = POMDP(
            np.eye(end + 1)[[turn, turn, east, west]],
            np.eye(5)[[0, 1, *[2] * 2 * corridor, 3, 3, 4]],
            rewards,
            0.9,
            start=(states < 2) / 2,
            terminal=states == end,
            observation_names=["goal north", "goal south", "corridor", "junction", "end"],
            action_names=list(_COMPASS),
        )
        super().__init__(pomdp, render_mode=render_mode)


class ParityCheck(POMDPEnv):
    """See two fair coins in turn, then say whether they match, for +1 or −1.

    A state is numbered 4·time + 2·first coin + second coin. The last two states are terminal, and
    show the reward.
    """

    _command_defaults = _LONGER_TRAINING

    def __init__(self, *, render_mode: str | None = None) -> None:
        won, lost = 12, 13
        say_same = [*range(4, 12), won, lost, lost, won, won, lost]
        say_different = [*range(4, 12), lost, won, won, lost, won, lost]
        transitions = np.eye(14)[[say_same, say_different]]
        coins = ["first heads", "first tails", "second heads", "second tails"]
        pomdp = POMDP(
            transitions,
            np.eye(7)[[0, 0, 1, 1, 2, 3, 2, 3, 4, 4, 4, 4, 5, 6]],
            transitions[..., won] - transitions[..., lost],
            0.9,
            start=(np.arange(14) < 4) / 4,
            terminal=np.arange(14) >= won,
            observation_names=[*coins, "question", "won", "lost"],
            action_names=["same", "different"],
        )
        super().__init__(pomdp, render_mode=render_mode)


class Cheese(POMDPEnv):
    """A maze in which the mouse sees only the walls around it. Each digit is an observation:

        0 1 2 1 3
        4   4   4
        5   6   5

    Reaching the cheese, 6, pays 1; the next step leads to a random other cell.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        cells = [*((0, column) for column in range(5)), (1, 0), (1, 2), (1, 4)]
        cells += [(2, 0), (2, 4), (2, 2)]
        transitions, cheese = _moves(cells), 10
        transitions[:, cheese] = start = (np.arange(11) != cheese) / 10
        top = ["left corner", "passage", "fork", "right corner"]
        pomdp = POMDP(
            transitions,
            np.eye(7)[[0, 1, 2, 1, 3, 4, 4, 4, 5, 5, 6]],
            transitions[..., cheese],
            0.95,
            start=start,
            observation_names=[*top, "shaft", "dead end", "cheese"],
            action_names=list(_COMPASS),
        )
        super().__init__(pomdp, render_mode=render_mode)


class FourByThree(POMDPEnv):
    """Russell and Norvig's grid, where the agent senses only walls to its left and right.

        . . . +
        . # . −
        . . . .

    A move slips to each side with probability 0.1. A step costs 0.04, but from + or − it pays
    ±1 and leads to a random plain cell.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        cells = [(row, column) for row, column in np.ndindex(3, 4) if (row, column) != (1, 1)]
        moves, exits = _moves(cells), [3, 6]
        transitions = 0.8 * moves + 0.1 * (moves[[2, 2, 0, 0]] + moves[[3, 3, 1, 1]])
        # The published benchmark slips west here, where the map would stay put. Scores rest on it.
        transitions[2, 9, [8, 9]] = 0.1, 0
        transitions[:, exits] = start = np.isin(np.arange(11), exits, invert=True) / 9
        rewards = np.full((4, 11), -0.04)
        rewards[:, exits] = 1, -1
        pomdp = POMDP(
            transitions,
            np.eye(6)[[0, 2, 2, 4, 3, 0, 5, 0, 2, 2, 1]],
            rewards,
            0.95,
            start=start,
            observation_names=["left", "right", "neither", "both", "good", "bad"],
            action_names=list(_COMPASS),
        )
        super().__init__(pomdp, render_mode=render_mode)


class Network(POMDPEnv):
    """Keep a network's hidden load high, at one of six levels, without crashing it.

    The levels pay −20 to 80, a crashed network −20 and a reboot −40. From the fourth level
    up, the network sometimes seems to be down.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        drifts = [
            {-2: 0.1, -1: 0.1, 0: 0.3, 1: 0.3, 2: 0.1, 3: 0.1},
            {-2: 0.1, -1: 0.2, 0: 0.4, 1: 0.2, 2: 0.1},
            {-4: 0.1, -2: 0.1, -1: 0.3, 0: 0.3, 1: 0.1, 2: 0.1},
        ]
        crashed, reboot = 6, 3
        levels, transitions = np.arange(crashed), np.zeros((4, 7, 7))
        for action, drift in enumerate(drifts):
            for change, probability in drift.items():
                transitions[action, levels, np.clip(levels + change, 0, crashed)] += probability
        transitions[:reboot, crashed, crashed] = transitions[reboot, :, 0] = 1
        down = np.array([0, 0, 0, 0.1, 0.3, 0.5, 1])
        pomdp = POMDP(
            transitions,
            np.column_stack([1 - down, down]),
            [[-20, 0, 20, 40, 60, 80, -20]] * 3 + [[-40] * 7],
            0.95,
            observation_names=["up", "down"],
            action_names=["unrestrict", "steady", "restrict", "reboot"],
        )
        super().__init__(pomdp, render_mode=render_mode)


class Shuttle(POMDPEnv):
    """Chrisman's shuttle earns 10 for backing into the station that it visited less recently.

    That station is "due" and the other "done". Flying into either costs 3. The states are:
    0 docked at due, 1 facing done, 2 in space towards done, 3 back to due, 4 back to done,
    5 in space towards due, 6 facing due, 7 docked at done.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        turn, forward = np.eye(8)[[[1, 4, 5, 6, 1, 2, 3, 1], [4, 1, 1, 2, 5, 6, 6, 4]]]
        back = [
            [0, 0, 0, 0, 0, 0, 0, 1],
            [0, 0.4, 0.3, 0, 0.3, 0, 0, 0],
            [0, 0, 0.1, 0.8, 0, 0, 0.1, 0],
            [0.7, 0, 0, 0.3, 0, 0, 0, 0],
            [0, 0, 0, 0, 0.3, 0, 0, 0.7],
            [0, 0.1, 0, 0, 0.8, 0.1, 0, 0],
            [0, 0, 0, 0.3, 0, 0.3, 0.4, 0],
            [0, 0, 0, 0, 0, 0, 0, 1],
        ]
        emissions = np.eye(5)[[4, 1, 1, 3, 3, 0, 0, 2]]
        # From space, a station is missed three times in ten.
        emissions[[2, 5]] = 0.7 * emissions[[2, 5]] + 0.3 * np.eye(5)[3]
        rewards = np.zeros((3, 8, 8))
        rewards[1, 1, 1] = rewards[1, 6, 6] = -3
        rewards[2, 3, 0] = 10
        pomdp = POMDP(
            np.array([turn, forward, back]),
            emissions,
            rewards,
            0.95,
            start=np.eye(8)[7],
            observation_names=["due ahead", "done ahead", "docked done", "nothing", "docked due"],
            action_names=["turn", "forward", "back"],
        )
        super().__init__(pomdp, render_mode=render_mode)


class Paint(POMDPEnv):
    """Paint and ship sound parts, and reject flawed ones, whose blemish paint would hide.

    A part is sound and bare, sound and painted, flawed and painted, or flawed and blemished.
    Painting works 9 times in 10, and an inspection is right 3 times in 4.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        new_part = np.array([0.5, 0, 0, 0.5])
        paint = np.array([[0.1, 0.9, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0.9, 0.1]])
        replace = np.tile(new_part, (4, 1))
        rewards = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [-1, 1, -1, -1], [-1, -1, 0, 1]])
        blemish = np.zeros((4, 4))
        blemish[1] = 0.25, 0.25, 0.25, 0.75
        pomdp = fold_last_action(
            MDP([paint, np.eye(4), replace, replace], rewards, 0.95, start=new_part),
            np.stack([1 - blemish, blemish], axis=-1),
            np.tile(rewards.reshape(-1, 1), 4),
            observation_names=["clean", "blemished"],
            action_names=["paint", "inspect", "ship", "reject"],
        )
        super().__init__(pomdp, render_mode=render_mode)


class Tiger(POMDPEnv):
    """Open the door without the tiger for 10, or the other for −100. Either ends the episode.

    Listening costs 1 and is right 85 times in 100. States 0 and 1 are the tiger on the left and
    right before any listening, 2 and 3 after, and 4 is terminal.
    """

    def __init__(self, *, render_mode: str | None = None) -> None:
        sounds = np.array([[1, 0, 0, 0], [0, 0.85, 0.15, 0], [0, 0.15, 0.85, 0], [0, 0, 0, 1]])
        pomdp = POMDP(
            np.eye(5)[[[2, 3, 2, 3, 4], [4] * 5, [4] * 5]],
            sounds[[0, 0, 1, 2, 3]],
            [[-1, -1, -1, -1, 0], [-100, 10, -100, 10, 0], [10, -100, 10, -100, 0]],
            0.95,
            start=[0.5, 0.5, 0, 0, 0],
            terminal=np.arange(5) == 4,
            observation_names=["start", "hear left", "hear right", "end"],
            action_names=["listen", "open left", "open right"],
        )
        super().__init__(pomdp, render_mode=render_mode)


def _moves(cells: list[tuple[int, int]]) -> np.ndarray:
    """T [4, S, S] for compass moves among (row, column) cells. A move into a wall stays put."""
    index = {cell: state for state, cell in enumerate(cells)}
    targets = [
        [index.get((row + down, column + right), state) for (row, column), state in index.items()]
        for down, right in _COMPASS.values()
    ]
    return np.eye(len(cells))[targets]
