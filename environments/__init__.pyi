from .catalog import as_task, load
from .collecting.collection import collect
from .collecting.evaluation import Evaluation, evaluate
from .interfaces.dynamics import Dynamics
from .interfaces.pomdp_env import POMDPEnv
from .interfaces.tabular_env import TabularEnv
from .readers.cassandra.reading import read_pomdp
from .readers.logs.reading import read_log
from .readers.logs.writing import write_log
from .tasks.applied.autoscaler import Autoscaler
from .tasks.applied.docking import Docking
from .tasks.applied.inventory import Inventory
from .tasks.applied.reactor import Reactor
from .tasks.applied.sorter import Sorter
from .tasks.cart_pole import CartPole
from .tasks.catch import Catch
from .tasks.grid_world import FourRooms, GridWorld
from .tasks.mazes import LargeMaze, MediumMaze, SmallMaze
from .tasks.pixel_catch import PixelCatch
from .tasks.rock_sample import RockSample
from .tasks.small_pomdps import (
    Cheese,
    FourByThree,
    Network,
    Paint,
    ParityCheck,
    Shuttle,
    Tiger,
    TMaze,
)
from .wrappers.distractors import with_distractors
from .wrappers.hidden_coordinates import VelocityWalker, hide_coordinates
from .wrappers.remembering import with_memory
from .wrappers.tabular_dynamics import tabular_dynamics

__all__ = [
    "Autoscaler",
    "CartPole",
    "Catch",
    "Cheese",
    "Docking",
    "Dynamics",
    "Evaluation",
    "FourByThree",
    "FourRooms",
    "GridWorld",
    "Inventory",
    "LargeMaze",
    "MediumMaze",
    "Network",
    "POMDPEnv",
    "Paint",
    "ParityCheck",
    "PixelCatch",
    "Reactor",
    "RockSample",
    "Shuttle",
    "SmallMaze",
    "Sorter",
    "TMaze",
    "TabularEnv",
    "Tiger",
    "VelocityWalker",
    "as_task",
    "collect",
    "evaluate",
    "hide_coordinates",
    "load",
    "read_log",
    "read_pomdp",
    "tabular_dynamics",
    "with_distractors",
    "with_memory",
    "write_log",
]
