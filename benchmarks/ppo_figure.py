"""Draws the GVD paper's figure 4 from the stored rows, as docs/images/ppo-curves.png."""

from pathlib import Path

from vemodels.experiments import Results
from vemodels.experiments.figures import style
from vemodels.experiments.results import values_taken

DOCS = Path(__file__).parents[1] / "docs"
PRESETS = "ppo-rock-sample", "ppo-rock-sample-ld", "ppo-walker", "ppo-maze", "ppo-maze-ld"
TITLES = {"rock-sample,size=5,rocks=5": "RockSample(5, 5)", "small-maze": "small maze"}

if __name__ == "__main__":
    parts = [Results.load(DOCS / "results" / preset) for preset in PRESETS]
    rows = [row for part in parts for row in part.rows]
    curves = [details for part in parts for details in part.details]
    # The weights differ among the methods, and would otherwise split a task's panel.
    settings = values_taken(rows, ("env", "method"))
    figures = Results("ppo", rows, curves, settings, {}).figures(titles=False, rename=TITLES)
    with style.plot_style():
        figures["discounted-curves"].savefig(DOCS / "images" / "ppo-curves.png", dpi=style.DPI)
