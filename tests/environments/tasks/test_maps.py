from pathlib import Path

import numpy as np
import pytest

from vemodels.environments import FourRooms, load

ROOMS = Path(__file__).parents[3] / "examples" / "rooms.map"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n").lower(),
        lambda text: "\n".join("  " + " ".join(line) for line in text.splitlines()),
    ],
)
def test_the_four_rooms_drawing_is_four_rooms_however_it_is_saved(tmp_path, saved):
    path = tmp_path / "Rooms.MAP"
    path.write_bytes(saved(ROOMS.read_text()).encode())
    env, rooms = load(str(path)), FourRooms()
    assert (env.mdp.transitions != rooms.mdp.transitions).nnz == 0
    assert np.array_equal(env.mdp.rewards, rooms.mdp.rewards)
    assert np.array_equal(env.coordinates, rooms.coordinates)


def test_the_edge_of_a_map_is_a_wall(cli):
    Path("two.map").write_text(".G")
    (row,) = cli("solve two.map --discount 0 --json").rows
    assert row["optimal_mean_value"] == pytest.approx((0.9 + 1 - 0.1 / 3) / 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"###\n#G\n###", "Line 2 of the map has 2 cells"),
        (b"My maze\n#G#", "Line 1, column 1 of the map has 'M'"),
        (b"#####\n# G #\n#####", "draw no floor as spaces"),
        (b"...", "no goal"),
        (b"", "is empty"),
        (b"SFF\nFHF", "no goal"),
        (b"SFF\nFXG", "Line 2, column 2 of the map has 'X'"),
        (b"type octile\nheight 2\nwidth 2\nmap\n..\n.@", "maze.map,goal=3,7"),
        (b"type octile\nheight 3\nwidth 2\nmap\n..\n.@", "has 2 rows of 2"),
        (b"type octile\nheight 2\nwidth 2\nmap\n..\n.#", "Line 6, column 2"),
        ("..G".encode("utf-16"), "not UTF-8"),
        (b"G" * 4_000_001, "more than 4,000,000 cells"),
    ],
    ids=range(12),
)
def test_a_malformed_map_is_refused_with_its_cause(cli, content, cause):
    Path("bad.map").write_bytes(content)
    assert cause in cli("solve bad.map").refusal


@pytest.mark.parametrize("text", ["SFFF\nFHFH\nFFFH\nHFFG", '["sfff",\n"fhfh",\n"fffh",\n"hffg"]'])
def test_frozen_lakes_letters_are_gymnasiums_lake(cli, text):
    Path("lake.map").write_text(text)
    (row,) = cli("solve lake.map --json").rows
    assert row["optimal_start_value"] == pytest.approx(0.5420259320, abs=1e-9)


def test_a_moving_ai_map_takes_its_goal_after_its_name(cli):
    Path("ours.map").write_text("..#\n#.G")
    Path("theirs.map").write_text("type octile\r\nheight 2\r\nwidth 3\r\nmap\r\nG.T\r\n@S.\r\n")
    ours, theirs = (
        cli(f"solve {n} --json --out out").rows[0] for n in ("ours.map", "theirs.map,goal=2,1")
    )
    assert theirs["optimal_mean_value"] == ours["optimal_mean_value"]
    assert "not a free cell" in cli("solve theirs.map,goal=0,1").refusal
    Path("theirs.map").write_text("type octile\nheight 2\nwidth 3\nmap\n...\n...")
    assert cli("solve theirs.map,goal=2,1 --json --out out").rows[0]["states"] == 6
